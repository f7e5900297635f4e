#ifndef QMILL_RUNTIME_FITTING_H_
#define QMILL_RUNTIME_FITTING_H_

#include <vector>

#include "entry_runner.h"

// Runs inputs of any size on the entry points that a model has. These are in
// the model's order, the largest first.
namespace qmill {

bool DifferOnlyInOnes(absl::Span<const int64_t> a, absl::Span<const int64_t> b);
// Whether zeros at the end of its axes would give `shape` that of `port`.
bool CanPad(absl::Span<const int64_t> shape, const Shape& port);

// Runs the entry point that takes these shapes, or with `pads` the smallest
// that holds them.
absl::StatusOr<absl::Span<const Tensor>> RunFitting(
    std::vector<EntryRunner>& entries, absl::Span<const Tensor> inputs,
    bool pads, bool only_states);

// Takes a decoder through a sequence of any length, a piece at a time.
class SequenceRunner {
 public:
  // `filled` is the state that counts the positions in the caches.
  SequenceRunner(std::vector<EntryRunner>& entries, const Tensor& filled,
                 int64_t capacity);

  // Whether the input has the sequence along axis 1.
  bool IsSequence(int64_t input) const;
  // An error leaves the caches as full as they were.
  absl::StatusOr<absl::Span<const Tensor>> Run(absl::Span<const Tensor> inputs,
                                               bool only_states);

 private:
  absl::StatusOr<EntryRunner*> EntryFor(int64_t left) const;
  absl::Status RunPieces(absl::Span<const Tensor> inputs, int64_t length,
                         bool only_states);
  void Collect(const EntryRunner& entry, int64_t first, int64_t count,
               int64_t length);

  std::vector<EntryRunner>& entries_;
  Tensor filled_;
  int64_t capacity_;
  // Whether each has the sequence along axis 1.
  std::vector<bool> outputs_follow_;
  std::vector<Tensor> pieces_;
  std::vector<Tensor> outputs_;
};

}  // namespace qmill

#endif  // QMILL_RUNTIME_FITTING_H_
