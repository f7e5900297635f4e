#ifndef QMILL_BACKENDS_KERNEL_H_
#define QMILL_BACKENDS_KERNEL_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "qmill/ir/facets.h"

namespace qmill {

// One thread's share of a node's work: part `part` of `parts`.
struct KernelCall {
  Inputs inputs;
  Outputs outputs;
  std::byte* scratch;  // This part's own, aligned to 64 bytes.
  int64_t part;
  int64_t parts;
};

// A node made ready for the host. It must give what the node's Evaluate facet
// gives: the same bytes for integers, and floats to rounding error.
class QMILL_API HostKernel {
 public:
  virtual ~HostKernel() = default;

  virtual int64_t scratch_bytes() const { return 0; }
  // The most threads that the work is worth.
  virtual int64_t max_parts() const { return 1; }
  // Must not allocate or throw.
  virtual void Run(const KernelCall& call) const = 0;
  // Whether it may read the kTensorSlack bytes after an operand.
  virtual bool reads_slack() const { return true; }
  // For profiles.
  virtual std::string name() const { return "vector loop"; }
};

// The facet for a fast path. `make` returns null to leave the node to another
// kernel, or to Evaluate. The node outlives the kernel.
struct Kernel {
  static constexpr char kKey[] = "kernel/1";
  std::function<std::unique_ptr<HostKernel>(const Node&, absl::string_view isa)>
      make;
  // It is tried before those that are not, such as the built-in ones.
  bool preferred = false;
};

}  // namespace qmill

#endif  // QMILL_BACKENDS_KERNEL_H_
