#ifndef QMILL_SERIALIZERS_TOSA_PROGRAM_H_
#define QMILL_SERIALIZERS_TOSA_PROGRAM_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "qmill/ir/attribute.h"

// TOSA in memory, alike for both versions:
// - Zero points, multipliers, tables and shapes are attributes, named as in
//   v0_80.fbs. The bounds of CLAMP and the fill of PAD are the tensors `min`,
//   `max` and `fill`. Enums are their names.
// - A constant is a tensor with data, and has no operator.
// - uint8 tensors are only next to RESCALE and CUSTOM.
namespace qmill::tosa {

enum class Version : uint8_t { kV080, kV10 };

inline const char* NameOf(Version version) {
  return version == Version::kV10 ? "1.0" : "0.80";
}

struct Declaration {
  std::string name;
  TensorType type;
  std::optional<Tensor> data;
};

struct Operator {
  // Empty if the attribute is absent, or of another kind.
  template <typename Kind>
  Kind Get(absl::string_view name) const {
    const auto it = attributes.find(name);
    const Kind* value =
        it == attributes.end() ? nullptr : std::get_if<Kind>(&it->second);
    return value != nullptr ? *value : Kind();
  }
  int64_t Int(absl::string_view name) const { return Get<int64_t>(name); }
  std::string Text(absl::string_view name) const {
    return Get<std::string>(name);
  }

  std::string op;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  Attributes attributes;
  std::string origin;  // For errors.
};

struct Block {
  std::string name;
  std::vector<Declaration> tensors;
  std::vector<Operator> operators;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
};

struct Program {
  Version version = Version::kV10;
  std::vector<Block> blocks;  // The main one first.
};

absl::StatusOr<std::string> Encode(Program program);
absl::StatusOr<Program> Decode(absl::string_view bytes);

// For the codec: between the form above and that of a version's files, in
// which an int64 constant stands for a CONST_SHAPE.
void ToFileForm(Version version, Block& block);
absl::Status FromFileForm(Version version, Block& block);

}  // namespace qmill::tosa

#endif  // QMILL_SERIALIZERS_TOSA_PROGRAM_H_
