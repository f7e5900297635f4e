#include "layer.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace qmill::cmsis_nn {
namespace {

std::string StorageName(ScalarType type) {
  const bool is_unsigned =
      type == ScalarType::kUint8 || type == ScalarType::kBool;
  return absl::StrCat(is_unsigned ? "uint" : "int", 8 * SizeOf(type));
}

}  // namespace

std::string CType(ScalarType type) {
  return IsFloat(type) ? "float" : StorageName(type) + "_t";
}

std::string TypeTag(ScalarType type) {
  return "QM_" + absl::AsciiStrToUpper(StorageName(type));
}

std::string IntegerLiteral(int64_t value) {
  return value == INT64_MIN ? "INT64_MIN" : absl::StrCat(value);
}

std::string FloatLiteral(float value) {
  // Only <math.h> has names for these.
  if (std::isnan(value)) return "(0.0f / 0.0f)";
  if (std::isinf(value)) return value > 0 ? "(1.0f / 0.0f)" : "(-1.0f / 0.0f)";
  return absl::StrFormat("%.8ef", value);
}

std::string Comment(absl::string_view text) {
  std::string safe(text.substr(0, 200));
  std::ranges::replace_if(
      safe,
      [](char c) {
        return !absl::ascii_isprint(c) || c == '*' || c == '?' || c == '\\';
      },
      '_');
  return absl::StrCat("/* ", safe, " */");
}

Loops LoopsOver(const Shape& shape, const std::vector<Ints>& strides) {
  Loops loops;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    Loop loop{shape[axis]};
    for (const Ints& list : strides) loop.steps.push_back(list[axis]);
    const auto continues = [&](int64_t outer, int64_t inner) {
      return outer == inner * loop.count;
    };
    if (!loops.empty() &&
        std::ranges::equal(loops.back().steps, loop.steps, continues)) {
      loop.count *= loops.back().count;
      loops.pop_back();
    }
    loops.push_back(std::move(loop));
  }
  return loops;
}

Ints StridesOf(const Shape& shape, const Shape& result) {
  Ints strides(result.size());
  int64_t step = 1;
  for (size_t back = 1; back <= shape.size(); ++back) {
    const int64_t size = shape[shape.size() - back];
    if (size == result[result.size() - back]) {
      strides[result.size() - back] = step;
    }
    step *= size;
  }
  return strides;
}

std::string Layer::Operand(int64_t i) {
  std::string name = absl::StrCat("x", i);
  if (std::ranges::count(parameters_, name, &Parameter::name) == 0) {
    parameters_.push_back(
        {name, node_->operand(i).scalar(), &node_->operand(i)});
  }
  return name;
}

std::string Layer::Table(const std::string& name, Tensor table) {
  parameters_.push_back({name, table.scalar(), nullptr, std::move(table)});
  return name;
}

std::string Layer::Table(const std::string& name, ScalarType type,
                         const Ints& values) {
  return Table(name, Tensor::FromInts({type, {std::ssize(values)}}, values));
}

std::string Layer::Scratch(int64_t bytes) {
  scratch_bytes_ = bytes;
  return bytes > 0 ? "scratch" : "NULL";
}

void Layer::ForEach(const Loops& loops, int tensors,
                    const std::function<void(const Offsets&)>& body) {
  Offsets offsets(tensors);
  for (const Loop& loop : loops) {
    const std::string i = absl::StrCat("i", depth_);
    Line("for (int32_t $0 = 0; $0 < $1; ++$0) {", i, loop.count);
    ++depth_;
    for (int t = 0; t < tensors; ++t) {
      if (loop.steps[t] == 0) continue;
      absl::StrAppend(&offsets[t], offsets[t].empty() ? "" : " + ", i);
      if (loop.steps[t] != 1)
        absl::StrAppend(&offsets[t], " * ", loop.steps[t]);
    }
  }
  std::ranges::replace(offsets, std::string(), std::string("0"));
  body(offsets);
  for (size_t i = 0; i < loops.size(); ++i) {
    --depth_;
    Append("}");
  }
}

void Layer::FailIf(absl::string_view condition, absl::string_view status) {
  can_fail_ = true;
  Line("if ($0) return $1;", condition, status);
}

std::string Layer::Definition() const {
  std::string text = "(";
  for (const Parameter& parameter : parameters_) {
    absl::StrAppend(&text, "const ", CType(parameter.type), " *",
                    parameter.name, ", ");
  }
  absl::StrAppend(&text, CType(node_->scalar()), " *y",
                  scratch_bytes_ > 0 ? ", void *scratch" : "", ") {\n", body_,
                  can_fail_ ? "  return 0;\n" : "", "}\n");
  return text;
}

void Layer::Append(absl::string_view line) {
  for (const absl::string_view part : absl::StrSplit(line, '\n')) {
    absl::StrAppend(&body_, std::string(2 * depth_ + 2, ' '), part, "\n");
  }
}

}  // namespace qmill::cmsis_nn
