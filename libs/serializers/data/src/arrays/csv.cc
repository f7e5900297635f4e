#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "qmill/ir/file.h"
#include "samples.h"

namespace qmill {
namespace {

using Cells = std::vector<absl::string_view>;

// A separator within quotes is text.
Cells CellsOf(absl::string_view line, char separator) {
  Cells cells;
  bool is_quoted = false;
  for (size_t first = 0, i = 0; i <= line.size(); ++i) {
    if (i < line.size() && line[i] == '"') is_quoted = !is_quoted;
    if (i < line.size() && (is_quoted || line[i] != separator)) continue;
    const absl::string_view cell =
        absl::StripAsciiWhitespace(line.substr(first, i - first));
    cells.push_back(absl::StripSuffix(absl::StripPrefix(cell, "\""), "\""));
    first = i + 1;
  }
  if (cells.size() > 1 && cells.back().empty()) cells.pop_back();
  return cells;
}

// Where commas do not separate, they are decimal points.
std::optional<double> NumberIn(absl::string_view cell) {
  double value = 0;
  return absl::SimpleAtod(absl::StrReplaceAll(cell, {{",", "."}}), &value)
             ? std::optional(value)
             : std::nullopt;
}

// pandas names columns 0, 1, 2... if they have no names.
bool IsHeader(const Cells& cells) {
  bool counts = cells.size() > 2;
  for (size_t i = 0; i < cells.size(); ++i)
    counts = counts && cells[i] == absl::StrCat(i);
  return counts || !std::ranges::all_of(cells, [](absl::string_view cell) {
           return NumberIn(cell).has_value();
         });
}

enum class Role : uint8_t { kValue, kLabel, kIgnored };

Role RoleOf(absl::string_view name, bool is_first) {
  const std::string lower = absl::AsciiStrToLower(name);
  if (lower == "label" || lower == "class" || lower == "target")
    return Role::kLabel;
  const bool is_index = lower.empty() || lower == "id" || lower == "index" ||
                        lower == "timestamp";
  return is_first && is_index ? Role::kIgnored : Role::kValue;
}

// A column named y is a label only if the input has no room for it, as it may
// be one of x, y and z.
std::vector<Role> RolesOf(const Cells& header, const ModelInput& input) {
  std::vector<Role> roles;
  for (const absl::string_view name : header)
    roles.push_back(RoleOf(name, roles.empty()));
  const int64_t values = std::ranges::count(roles, Role::kValue);
  const auto y = std::ranges::find(header, "y");
  if (y != header.end() && values != input.sample_size() &&
      values != input.type.channels())
    roles[y - header.begin()] = Role::kLabel;
  return roles;
}

struct Table {
  Floats values;
  Floats labels;
  int64_t rows = 0;
};

absl::StatusOr<Table> Parse(absl::string_view text, const ModelInput& input) {
  QMILL_REQUIRE(text.find('\0') == text.npos,
                "it is not UTF-8 text; save it as that");
  Table table;
  std::vector<Role> roles;
  char separator = ',';
  for (const absl::string_view line :
       absl::StrSplit(absl::StripPrefix(text, "\xEF\xBB\xBF"),
                      absl::ByAnyChar("\r\n"), absl::SkipWhitespace())) {
    for (const char other : {';', '\t'}) {
      if (roles.empty() && CellsOf(line, other).size() > 1) separator = other;
    }
    const Cells cells = CellsOf(line, separator);
    if (roles.empty()) {
      roles = IsHeader(cells) ? RolesOf(cells, input)
                              : std::vector(cells.size(), Role::kValue);
      if (IsHeader(cells)) continue;
    }
    ++table.rows;
    QMILL_REQUIRE(cells.size() == roles.size(), "row ", table.rows, " has ",
                  cells.size(), " cells, not ", roles.size());
    for (size_t i = 0; i < cells.size(); ++i) {
      const std::optional<double> number = NumberIn(cells[i]);
      if (roles[i] == Role::kLabel)
        table.labels.push_back(number.value_or(NAN));
      if (roles[i] != Role::kValue) continue;
      QMILL_REQUIRE(number, "row ", table.rows, ", column ", i + 1, ": '",
                    absl::CEscape(cells[i].substr(0, 40)), "' is not a number");
      table.values.push_back(*number);
    }
  }
  QMILL_REQUIRE(!table.values.empty(), "it holds no numbers");
  return table;
}

}  // namespace

SampleFileOr OpenCsv(const std::filesystem::path& path,
                     const ModelInputs& inputs, const DataOptions& options) {
  QMILL_RETURN_IF_ERROR(CheckOneInput(inputs, "a table"));
  const ModelInput& input = inputs[0];
  QMILL_ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  QMILL_ASSIGN_OR_RETURN(Table table, Parse(text, input));
  const int64_t count = std::ssize(table.values);
  const int64_t columns = count / table.rows;
  const int64_t size = input.sample_size();
  QMILL_REQUIRE(
      (columns == size || columns == input.type.channels() || columns == 1) &&
          count % size == 0,
      "its ", table.rows, " rows of ", columns,
      " numbers are not samples of input '", input.name, "', which takes ",
      ToString(input.type.shape),
      columns == size + 1 ? "; a header can name one column 'label'" : "");
  std::optional<NpyArray> labels;
  if (!table.labels.empty()) {
    // A sample of several rows has the label of its last.
    Floats last(count / size);
    const size_t step = table.labels.size() / last.size();
    for (size_t i = 0; i < last.size(); ++i)
      last[i] = table.labels[(i + 1) * step - 1];
    labels = NpyArray::InMemory(std::move(last), {count / size});
  }
  return SamplesOf(
      NpyArray::InMemory(std::move(table.values), input.ShapeOf(count / size)),
      std::move(labels), input, options);
}

}  // namespace qmill
