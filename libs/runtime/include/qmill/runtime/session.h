#ifndef QMILL_RUNTIME_SESSION_H_
#define QMILL_RUNTIME_SESSION_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "qmill/runtime/model.h"

namespace qmill {

struct SessionOptions {
  // For one run. 0 means one for each core.
  int threads = 1;
  // A SIMD path. Empty means that of QMILL_ISA, or else the best.
  std::string isa;
  // Use the plain evaluator that every fast path must equal.
  bool reference = false;
  // Add zeros to inputs that no entry point takes, up to the smallest that
  // holds them. Outputs then have that entry point's shapes.
  bool pads = false;
  // Where to run regions. One that the model's registry lacks is looked for in
  // the plugin of that name, through the LoadOptions that the model was given.
  std::string device = "";
  // Optional: hears of each region that the device leaves to the host.
  std::function<void(absl::string_view message)> warn = nullptr;
};

// A row-major array in the caller's memory.
struct Buffer {
  const void* data = nullptr;
  ScalarType scalar = ScalarType::kFloat32;
  absl::Span<const int64_t> shape;
  // How much may be read from `data` on. With kTensorSlack bytes beyond the
  // elements it is borrowed, and read by each run until the input is set again.
  // Else it is copied at once.
  int64_t readable_bytes = 0;
  // Whether it may be borrowed without those bytes too, if no kernel reads
  // them.
  bool outlasts_runs = false;
};

// Runs a model again and again, for one thread at a time. It keeps the model
// alive, and feeds its states back. One that has been moved from gives errors.
class QMILL_API Session {
 public:
  static absl::StatusOr<Session> Open(const Model& model,
                                      const SessionOptions& options = {});
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  // The shape picks the entry point, and may differ from its input's in axes of
  // size 1. A decoder takes any number of positions. Floats are rounded
  // to a float or a quantized input, and integers fit a plain integer input.
  absl::Status SetInput(int64_t position, const Buffer& buffer);
  absl::Status SetInput(absl::string_view name, const Buffer& buffer);
  // These share the tensor's data.
  absl::Status SetInput(int64_t position, const Tensor& tensor);
  absl::Status SetInput(absl::string_view name, const Tensor& tensor);
  // No run reads what was set before.
  void ClearInputs();

  absl::Status Run();
  // Sets all the inputs first.
  absl::Status Run(absl::Span<const Tensor> inputs);

  // Moves the states on as Run does, but saves the work of the outputs.
  absl::Status Feed();

  // Puts the states back as they were before the first run.
  absl::Status Reset();
  // The states as bytes, which any session of the same model can restore.
  absl::StatusOr<std::string> SaveState() const;
  absl::Status RestoreState(absl::string_view saved);

  // Valid until the next run. Empty unless the last one succeeded.
  absl::Span<const Tensor> outputs() const;
  absl::StatusOr<Tensor> Output(absl::string_view name) const;

 private:
  struct State;

  explicit Session(std::unique_ptr<State> state);
  absl::Status CheckOpen() const;

  std::unique_ptr<State> state_;
};

}  // namespace qmill

#endif  // QMILL_RUNTIME_SESSION_H_
