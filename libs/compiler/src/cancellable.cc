#include "cancellable.h"

#include <utility>

namespace qmill::compiler {
namespace {

class CancellableExecutor : public Executor {
 public:
  CancellableExecutor(std::unique_ptr<Executor> executor,
                      std::function<bool()> cancelled)
      : executor_(std::move(executor)), cancelled_(std::move(cancelled)) {}

  absl::Status Run(absl::Span<const Tensor> inputs,
                   const Observer& observer) override {
    if (cancelled_()) return absl::CancelledError("cancelled");
    return executor_->Run(inputs, observer);
  }
  absl::Span<const Tensor> outputs() const override {
    return executor_->outputs();
  }

 private:
  std::unique_ptr<Executor> executor_;
  std::function<bool()> cancelled_;
};

class CancellableData : public DataSource {
 public:
  CancellableData(std::shared_ptr<DataSource> data,
                  std::function<bool()> cancelled)
      : data_(std::move(data)), cancelled_(std::move(cancelled)) {}

  int64_t size() const override { return data_->size(); }
  absl::StatusOr<Batch> Read(int64_t index) override {
    if (cancelled_()) return absl::CancelledError("cancelled");
    return data_->Read(index);
  }
  bool has_streams() const override { return data_->has_streams(); }
  bool is_remote() const override { return data_->is_remote(); }
  absl::Status Spread(const ShardJob& job, const ShardSink& sink) override {
    return data_->Spread(job, [&](absl::string_view result) {
      return cancelled_() ? absl::CancelledError("cancelled") : sink(result);
    });
  }

 private:
  std::shared_ptr<DataSource> data_;
  std::function<bool()> cancelled_;
};

}  // namespace

std::unique_ptr<Executor> Cancellable(std::unique_ptr<Executor> executor,
                                      std::function<bool()> cancelled) {
  return std::make_unique<CancellableExecutor>(std::move(executor),
                                               std::move(cancelled));
}

std::shared_ptr<DataSource> Cancellable(std::shared_ptr<DataSource> data,
                                        std::function<bool()> cancelled) {
  if (data == nullptr) return nullptr;
  return std::make_shared<CancellableData>(std::move(data),
                                           std::move(cancelled));
}

}  // namespace qmill::compiler
