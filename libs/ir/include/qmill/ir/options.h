#ifndef QMILL_IR_OPTIONS_H_
#define QMILL_IR_OPTIONS_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "qmill/ir/type.h"

namespace qmill {

enum class OptionKind : uint8_t {
  kBool,
  kInt,
  kFloat,
  kString,
  kInts,
  kFloats,
  kStrings,
  kRecord,      // A group of options.
  kRecords,     // A list of such groups.
  kRecordFile,  // A group that may also be given as the name of a file.
};

// One option of a pass, a backend or a format.
struct OptionSpec {
  std::string name;
  OptionKind kind = OptionKind::kString;
  // As a user would write it; for kRecordFile, a file name. Empty means unset.
  std::string default_value;
  std::string help;
  // If not empty, the only strings allowed.
  std::vector<std::string> choices;
  // The members of a record.
  std::vector<OptionSpec> fields;
};

// Options as they were written, in no particular file format.
struct QMILL_API OptionText {
  enum class Form : uint8_t { kMap, kList, kScalar };

  Form form = Form::kMap;
  std::string key;  // When it is an item of a map.
  std::string scalar;
  std::vector<OptionText> items;
  std::string location;  // For errors: "pipeline.yaml:12".

  static OptionText Scalar(std::string key, std::string value);
};

// Options that have been checked against their specs, with defaults filled in.
class QMILL_API Options {
 public:
  // Reads the file that a scalar names, for a kRecordFile.
  using FileReader =
      std::function<absl::StatusOr<OptionText>(const OptionText& name)>;

  // Without `read_file`, a kRecordFile has the defaults of its fields.
  static absl::StatusOr<Options> Parse(absl::Span<const OptionSpec> specs,
                                       const OptionText& text = {},
                                       const FileReader& read_file = nullptr);

  // An option that is unset reads as false, 0 or empty.
  bool Has(absl::string_view name) const;
  bool Bool(absl::string_view name) const;
  int64_t Int(absl::string_view name) const;
  double Float(absl::string_view name) const;
  std::string String(absl::string_view name) const;
  Ints IntList(absl::string_view name) const;
  Floats FloatList(absl::string_view name) const;
  std::vector<std::string> StringList(absl::string_view name) const;
  Options Record(absl::string_view name) const;
  std::vector<Options> Records(absl::string_view name) const;

  // As a YAML flow mapping.
  std::string ToString() const;

 private:
  const OptionText& Find(absl::string_view name) const;

  OptionText values_;
};

}  // namespace qmill

#endif  // QMILL_IR_OPTIONS_H_
