#ifndef QMILL_PLUGINS_CMSIS_NN_LAYER_H_
#define QMILL_PLUGINS_CMSIS_NN_LAYER_H_

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/substitute.h"
#include "qmill/ir/graph.h"

namespace qmill::cmsis_nn {

constexpr int64_t RoundUp(int64_t size, int64_t step) {
  return (size + step - 1) / step * step;
}

// "int8_t", and the kernels' tag for it, "QM_INT8".
std::string CType(ScalarType type);
std::string TypeTag(ScalarType type);
// Constants that have exactly these values in C99.
std::string IntegerLiteral(int64_t value);
std::string FloatLiteral(float value);
// A comment that no text can end or continue.
std::string Comment(absl::string_view text);

template <typename... Values>
std::string Braced(const Values&... values) {
  std::string text;
  (absl::StrAppend(&text, text.empty() ? "{" : ", ", values), ...);
  return text + "}";
}

// One loop, and how far each of several tensors moves in a turn of it.
struct Loop {
  int64_t count;
  Ints steps;
};
using Loops = std::vector<Loop>;
using Offsets = std::vector<std::string>;

// The fewest loops that walk `shape` with each of these lists of strides.
Loops LoopsOver(const Shape& shape, const std::vector<Ints>& strides);
// The strides of a row-major `shape` along the axes of `result`: 0 where it is
// broadcast.
Ints StridesOf(const Shape& shape, const Shape& result);
inline Ints StridesOf(const Shape& shape) { return StridesOf(shape, shape); }

// The C function that computes one node into `y`. All data comes in as
// parameters, so layers that differ only in their weights share a function.
class Layer {
 public:
  struct Parameter {
    std::string name;
    ScalarType type;
    // What it points to: an operand's tensor, or else `table`.
    const Node* operand = nullptr;
    Tensor table;
  };

  explicit Layer(const Node& node) : node_(&node) {}

  // Each declares a parameter, and gives its name.
  std::string Operand(int64_t i);
  std::string Table(const std::string& name, Tensor table);
  std::string Table(const std::string& name, ScalarType type,
                    const Ints& values);
  // Gives "NULL" for no bytes.
  std::string Scratch(int64_t bytes);

  // Names a file of kernels/ that the code needs. It must follow those that it
  // needs itself.
  void Use(const std::string& kernel) { kernels_.push_back(kernel); }

  // Definitions that the code needs before its function.
  void Define(std::string helpers) { helpers_ = std::move(helpers); }

  // Adds a line of code, in which $0, $1... stand for the other arguments.
  template <typename... Arguments>
  void Line(absl::string_view format, const Arguments&... arguments) {
    Append(absl::Substitute(format, arguments...));
  }
  // Adds a loop nest, whose body gets the offsets of `tensors` tensors.
  void ForEach(const Loops& loops, int tensors,
               const std::function<void(const Offsets&)>& body);
  // Makes the model return `status` if the condition holds.
  void FailIf(absl::string_view condition, absl::string_view status);

  const Node& node() const { return *node_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  const std::vector<std::string>& kernels() const { return kernels_; }
  const std::string& helpers() const { return helpers_; }
  int64_t scratch_bytes() const { return scratch_bytes_; }
  bool can_fail() const { return can_fail_; }
  // The function, from the parenthesis after its name.
  std::string Definition() const;

 private:
  void Append(absl::string_view line);

  const Node* node_;
  std::vector<Parameter> parameters_;
  std::vector<std::string> kernels_;
  std::string helpers_;
  std::string body_;
  int depth_ = 0;
  int64_t scratch_bytes_ = 0;
  bool can_fail_ = false;
};

}  // namespace qmill::cmsis_nn

#endif  // QMILL_PLUGINS_CMSIS_NN_LAYER_H_
