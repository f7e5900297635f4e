#include "yaml.h"

#include <yaml-cpp/yaml.h>

#include "qmill/ir/file.h"
#include "qmill/ir/unseen_characters.h"

namespace qmill {
namespace {

// Aliases can make a small file stand for a huge or endless tree.
constexpr int kMaxDepth = 32;
constexpr int kMaxValues = 200'000;
constexpr int64_t kMaxExpandedBytes = 16 << 20;
constexpr int64_t kMaxYamlBytes = 1 << 20;

class Converter {
 public:
  Converter(std::string origin, bool has_lines)
      : origin_(std::move(origin)), has_lines_(has_lines) {}

  absl::StatusOr<OptionText> Parse(const std::string& text) {
    try {
      return Convert(YAML::Load(text), 0);
    } catch (const YAML::Exception& error) {
      return Invalid(Location(error.mark), ": not valid YAML: ", error.msg);
    }
  }

 private:
  std::string Location(const YAML::Mark& mark) const {
    return has_lines_ && !mark.is_null()
               ? absl::StrCat(origin_, ":", mark.line + 1)
               : origin_;
  }

  absl::StatusOr<std::string> TextOf(const YAML::Node& node) {
    bytes_ += std::ssize(node.Scalar());
    QMILL_REQUIRE(bytes_ <= kMaxExpandedBytes, Location(node.Mark()),
                  ": aliases expand to over the limit of ",
                  kMaxExpandedBytes >> 20, " MiB");
    return node.Scalar();
  }

  absl::StatusOr<OptionText> Convert(const YAML::Node& node, int depth) {
    OptionText text{.location = Location(node.Mark())};
    QMILL_REQUIRE(depth <= kMaxDepth && ++values_ <= kMaxValues, text.location,
                  ": over the limit of ", kMaxDepth, " levels or ", kMaxValues,
                  " values");
    if (node.IsScalar()) {
      text.form = OptionText::Form::kScalar;
      QMILL_ASSIGN_OR_RETURN(text.scalar, TextOf(node));
    } else if (node.IsSequence()) {
      text.form = OptionText::Form::kList;
      for (const YAML::Node& item : node) {
        QMILL_ASSIGN_OR_RETURN(text.items.emplace_back(),
                               Convert(item, depth + 1));
      }
    } else if (node.IsMap()) {
      for (const auto& entry : node) {
        QMILL_ASSIGN_OR_RETURN(OptionText item,
                               Convert(entry.second, depth + 1));
        QMILL_ASSIGN_OR_RETURN(item.key, TextOf(entry.first));
        item.location = Location(entry.first.Mark());
        text.items.push_back(std::move(item));
      }
    }
    return text;
  }

  std::string origin_;
  bool has_lines_;
  int values_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace

absl::StatusOr<OptionText> ReadYaml(const std::filesystem::path& path) {
  QMILL_ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxYamlBytes));
  return Converter(path.string(), /*has_lines=*/true).Parse(text);
}

absl::Status BlameSpacing(const absl::Status& status,
                          const std::filesystem::path& path) {
  if (status.ok()) return status;
  const std::string text = ReadFile(path, kMaxYamlBytes).value_or("");
  return {status.code(),
          absl::StrCat(status.message(),
                       BlameUnseenCharacters(text, /*allows_tabs=*/false))};
}

absl::StatusOr<OptionText> ParseYamlValue(const std::string& text,
                                          const std::string& location) {
  return Converter(location, /*has_lines=*/false).Parse(text);
}

}  // namespace qmill
