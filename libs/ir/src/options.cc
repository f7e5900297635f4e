#include "qmill/ir/options.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace qmill {
namespace {

using Form = OptionText::Form;

absl::Status At(const OptionText& text, const absl::Status& status) {
  return text.location.empty() ? status : InContext(status, text.location);
}

absl::Status Expected(const OptionSpec& spec, const OptionText& text,
                      absl::string_view what) {
  const std::string given = text.form == Form::kScalar
                                ? absl::StrCat(", not '", text.scalar, "'")
                                : "";
  return At(text, Invalid("option '", spec.name, "' takes ", what, given));
}

absl::Status CheckScalar(const OptionSpec& spec, const OptionText& text) {
  if (text.form != Form::kScalar) return Expected(spec, text, "a single value");
  bool flag = false;
  int64_t integer = 0;
  double number = 0;
  const OptionKind kind = spec.kind;
  if (kind == OptionKind::kBool && !absl::SimpleAtob(text.scalar, &flag)) {
    return Expected(spec, text, "true or false");
  }
  if ((kind == OptionKind::kInt || kind == OptionKind::kInts) &&
      !absl::SimpleAtoi(text.scalar, &integer)) {
    return Expected(spec, text, "a whole number");
  }
  if ((kind == OptionKind::kFloat || kind == OptionKind::kFloats) &&
      !(absl::SimpleAtod(text.scalar, &number) && std::isfinite(number))) {
    return Expected(spec, text, "a number");
  }
  if (!spec.choices.empty() &&
      std::ranges::find(spec.choices, text.scalar) == spec.choices.end()) {
    return At(text, InContext(UnknownName("value", text.scalar, spec.choices),
                              "option '", spec.name, "' (",
                              absl::StrJoin(spec.choices, ", "), ")"));
  }
  return absl::OkStatus();
}

// A list may also be written as one scalar, with commas.
absl::StatusOr<OptionText> CheckList(const OptionSpec& spec, OptionText text) {
  if (text.form == Form::kMap) return Expected(spec, text, "a list");
  if (text.form == Form::kScalar) {
    for (absl::string_view item : absl::StrSplit(text.scalar, ',')) {
      text.items.push_back(
          {.form = Form::kScalar,
           .scalar = std::string(absl::StripAsciiWhitespace(item)),
           .location = text.location});
    }
    text.form = Form::kList;
  }
  for (const OptionText& item : text.items) {
    QMILL_RETURN_IF_ERROR(CheckScalar(spec, item));
  }
  return text;
}

absl::StatusOr<OptionText> CheckRecord(absl::Span<const OptionSpec> specs,
                                       const OptionText& text,
                                       const Options::FileReader& read_file);

// A name stands for that file. Options written in place change the default one.
absl::StatusOr<OptionText> ResolveFile(const OptionSpec& spec, OptionText text,
                                       const Options::FileReader& read_file) {
  if (text.form == Form::kScalar) return read_file(text);
  if (text.form != Form::kMap || spec.default_value.empty()) return text;
  QMILL_ASSIGN_OR_RETURN(OptionText base, read_file(OptionText::Scalar(
                                              spec.name, spec.default_value)));
  for (OptionText& item : base.items) {
    if (std::ranges::count(text.items, item.key, &OptionText::key) == 0) {
      text.items.push_back(std::move(item));
    }
  }
  return text;
}

absl::StatusOr<OptionText> CheckValue(const OptionSpec& spec, OptionText text,
                                      const Options::FileReader& read_file) {
  switch (spec.kind) {
    case OptionKind::kInts:
    case OptionKind::kFloats:
    case OptionKind::kStrings:
      return CheckList(spec, std::move(text));
    case OptionKind::kRecords:
      if (text.form != Form::kList) return Expected(spec, text, "a list");
      for (OptionText& item : text.items) {
        QMILL_ASSIGN_OR_RETURN(item, CheckRecord(spec.fields, item, read_file));
      }
      return text;
    case OptionKind::kRecordFile:
      if (read_file) {
        QMILL_ASSIGN_OR_RETURN(text, ResolveFile(spec, text, read_file));
      }
      [[fallthrough]];
    case OptionKind::kRecord:
      return CheckRecord(spec.fields, text, read_file);
    default:
      QMILL_RETURN_IF_ERROR(CheckScalar(spec, text));
      return text;
  }
}

absl::StatusOr<OptionText> CheckRecord(absl::Span<const OptionSpec> specs,
                                       const OptionText& text,
                                       const Options::FileReader& read_file) {
  if (text.form != Form::kMap) {
    return At(text, Invalid("expected options, as 'name: value'"));
  }
  std::vector<std::string> names;
  for (const OptionSpec& spec : specs) names.push_back(spec.name);
  const auto find = [&](const std::string& key) {
    return std::ranges::find(text.items, key, &OptionText::key);
  };
  for (const OptionText& item : text.items) {
    if (std::ranges::find(names, item.key) == names.end()) {
      return At(item, UnknownName("option", item.key, names));
    }
    if (&*find(item.key) != &item) {
      return At(item, Invalid("option '", item.key, "' is given twice"));
    }
  }
  OptionText checked;
  for (const OptionSpec& spec : specs) {
    OptionText value;
    if (const auto given = find(spec.name); given != text.items.end()) {
      value = *given;
    } else if (spec.kind == OptionKind::kRecord ||
               (spec.kind == OptionKind::kRecordFile && !read_file)) {
      value = {};
    } else if (!spec.default_value.empty()) {
      value = OptionText::Scalar(spec.name, spec.default_value);
    } else {
      continue;
    }
    QMILL_ASSIGN_OR_RETURN(value, CheckValue(spec, value, read_file));
    value.key = spec.name;
    checked.items.push_back(std::move(value));
  }
  return checked;
}

// These read text that has been checked, or is empty.
int64_t ToInt(const OptionText& text) {
  int64_t value = 0;
  return absl::SimpleAtoi(text.scalar, &value) ? value : 0;
}

double ToFloat(const OptionText& text) {
  double value = 0;
  return absl::SimpleAtod(text.scalar, &value) ? value : 0;
}

template <typename Convert>
auto MapItems(const OptionText& list, Convert convert) {
  std::vector<decltype(convert(list))> values;
  values.reserve(list.items.size());
  for (const OptionText& item : list.items) values.push_back(convert(item));
  return values;
}

std::string Print(const OptionText& text) {
  if (text.form == Form::kScalar) {
    const bool plain =
        !text.scalar.empty() && std::ranges::all_of(text.scalar, [](char c) {
          return absl::ascii_isalnum(c) || c == '_' || c == '.' || c == '-';
        });
    return plain ? text.scalar
                 : absl::StrCat("\"", absl::Utf8SafeCHexEscape(text.scalar),
                                "\"");
  }
  const bool is_map = text.form == Form::kMap;
  const auto items = MapItems(text, [&](const OptionText& item) {
    return is_map ? absl::StrCat(item.key, ": ", Print(item)) : Print(item);
  });
  return absl::StrCat(is_map ? "{" : "[", absl::StrJoin(items, ", "),
                      is_map ? "}" : "]");
}

}  // namespace

OptionText OptionText::Scalar(std::string key, std::string value) {
  return {
      .form = Form::kScalar, .key = std::move(key), .scalar = std::move(value)};
}

absl::StatusOr<Options> Options::Parse(absl::Span<const OptionSpec> specs,
                                       const OptionText& text,
                                       const FileReader& read_file) {
  Options options;
  QMILL_ASSIGN_OR_RETURN(options.values_, CheckRecord(specs, text, read_file));
  return options;
}

const OptionText& Options::Find(absl::string_view name) const {
  for (const OptionText& item : values_.items) {
    if (item.key == name) return item;
  }
  static const OptionText* const kUnset = new OptionText();
  return *kUnset;
}

bool Options::Has(absl::string_view name) const {
  return !Find(name).key.empty();
}

bool Options::Bool(absl::string_view name) const {
  bool value = false;
  return absl::SimpleAtob(Find(name).scalar, &value) && value;
}

int64_t Options::Int(absl::string_view name) const { return ToInt(Find(name)); }

double Options::Float(absl::string_view name) const {
  return ToFloat(Find(name));
}

std::string Options::String(absl::string_view name) const {
  return Find(name).scalar;
}

Ints Options::IntList(absl::string_view name) const {
  return MapItems(Find(name), ToInt);
}

Floats Options::FloatList(absl::string_view name) const {
  return MapItems(Find(name), ToFloat);
}

std::vector<std::string> Options::StringList(absl::string_view name) const {
  return MapItems(Find(name),
                  [](const OptionText& item) { return item.scalar; });
}

Options Options::Record(absl::string_view name) const {
  Options record;
  record.values_ = Find(name);
  return record;
}

std::vector<Options> Options::Records(absl::string_view name) const {
  return MapItems(Find(name), [](const OptionText& item) {
    Options record;
    record.values_ = item;
    return record;
  });
}

std::string Options::ToString() const { return Print(values_); }

}  // namespace qmill
