#ifndef QMILL_PLUGINS_EV_LINES_H_
#define QMILL_PLUGINS_EV_LINES_H_

#include <functional>
#include <memory>
#include <utility>

#include "qmill/backends/line_kernel.h"

namespace qmill::ev {

// The host's kernel for a node with one image, which can then share a loop with
// the conversions around it.
class Lines : public LineKernel {
 public:
  using Function =
      std::function<void(const std::byte* x, Share lines, std::byte* y)>;

  // Each line of the result reads so many of the operand; 0 means that it may
  // read any.
  Lines(const Node& node, int64_t lines_read, Function function)
      : lines_(node.shape()[1]),
        lines_read_(lines_read),
        function_(std::move(function)) {}

  std::string name() const override { return "lines"; }
  bool reads_slack() const override { return false; }
  void Run(const KernelCall& call) const override {
    function_(call.inputs[0].data(), Share::Of(lines_, call),
              call.outputs[0].mutable_data());
  }
  bool TakesLines(int64_t) const override { return lines_read_ > 0; }
  Share SourceLines(Share lines) const override {
    return {lines.begin * lines_read_, lines.end * lines_read_};
  }
  void RunLines(const Sources& sources, Share lines, std::byte* out,
                std::byte*) const override {
    function_(sources[0], lines, out);
  }

 private:
  int64_t lines_;
  int64_t lines_read_;
  Function function_;
};

}  // namespace qmill::ev

#endif  // QMILL_PLUGINS_EV_LINES_H_
