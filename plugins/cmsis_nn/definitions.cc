#include "definitions.h"

#include <algorithm>

namespace qmill::cmsis_nn {
namespace {

constexpr size_t kLineWidth = 100;

// The text of each file of kernels/, by its name without the extension.
constexpr std::pair<const char*, const char*> kKernels[] = {
#include "kernel_texts.inc"
};

const char* KernelText(const std::string& name) {
  const auto has_name = [&](const auto& entry) { return entry.first == name; };
  return std::ranges::find_if(kKernels, has_name)->second;
}

// C has no empty arrays, and whole words leave the linker nothing to pad.
int64_t StoredBytes(const Tensor& constant) {
  return RoundUp(std::max<int64_t>(constant.type().bytes(), 1),
                 std::max(SizeOf(constant.scalar()), 4));
}

}  // namespace

void AppendArray(const std::string& name, const Tensor& constant,
                 std::string& text) {
  absl::StrAppend(&text, "static const ", CType(constant.scalar()), " ", name,
                  "[", StoredBytes(constant) / SizeOf(constant.scalar()),
                  "] = {");
  size_t column = kLineWidth;
  const auto append = [&](const std::string& literal) {
    if (column + literal.size() >= kLineWidth) {
      text += '\n';
      column = 0;
    }
    absl::StrAppend(&text, literal, ",");
    column += literal.size() + 1;
  };
  if (constant.size() == 0) {
    append("0");
  } else if (IsFloat(constant.scalar())) {
    for (const float value : constant.ToFloats()) append(FloatLiteral(value));
  } else {
    for (const int64_t value : constant.ToInts()) append(IntegerLiteral(value));
  }
  text += "\n};\n";
}

std::string Definitions::NameOf(const Tensor& constant) {
  const auto [entry, is_new] = constant_numbers_.try_emplace(
      {constant.scalar(), constant.bytes()}, constants_.size());
  if (is_new) {
    constants_.push_back(constant);
    constant_bytes_ += StoredBytes(constant);
  }
  return absl::StrCat("data", entry->second);
}

std::string Definitions::NameOf(const Layer& layer) {
  for (const std::string& kernel : layer.kernels()) {
    if (included_.insert(kernel).second)
      absl::StrAppend(&kernels_, KernelText(kernel), "\n");
  }
  if (included_.insert(layer.helpers()).second) kernels_ += layer.helpers();
  const auto [function, is_new] = function_numbers_.try_emplace(
      layer.Definition(), function_numbers_.size());
  std::string name = absl::StrCat("layer", function->second);
  if (is_new) {
    absl::StrAppend(&functions_, "\n", Comment(layer.node().Describe()),
                    "\nQM_LAYER ", layer.can_fail() ? "int " : "void ", name,
                    function->first);
  }
  return name;
}

std::string Definitions::AddLoopBody(const Node& loop,
                                     const std::string& definition) {
  std::string name = absl::StrCat("step", loops_++);
  absl::StrAppend(&functions_, "\n", Comment("A step of " + loop.Describe()),
                  "\nQM_LAYER int ", name, definition);
  return name;
}

std::string Definitions::Text() const {
  std::string text = absl::StrCat(KernelText("base"), "\n", kernels_);
  for (size_t i = 0; i < constants_.size(); ++i)
    AppendArray(absl::StrCat("data", i), constants_[i], text);
  return text + functions_;
}

}  // namespace qmill::cmsis_nn
