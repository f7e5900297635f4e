#ifndef QMILL_COMPILER_RETYPED_H_
#define QMILL_COMPILER_RETYPED_H_

#include <utility>

#include "internal/batches.h"

namespace qmill::compiler {

// One model's data, in the input types of another that takes the same values.
class Retyped : public DataSource {
 public:
  Retyped(DataSource& data, const Graph& graph) : data_(data), graph_(graph) {}

  int64_t size() const override { return data_.size(); }
  bool has_streams() const override { return data_.has_streams(); }
  absl::StatusOr<Batch> Read(int64_t index) override {
    QMILL_ASSIGN_OR_RETURN(Batch batch, data_.Read(index));
    QMILL_ASSIGN_OR_RETURN(auto inputs, InputsFor(graph_, batch));
    if (batch.unrounded.empty()) batch.unrounded = batch.inputs;
    batch.inputs = std::move(inputs);
    return batch;
  }

 private:
  DataSource& data_;
  const Graph& graph_;
};

}  // namespace qmill::compiler

#endif  // QMILL_COMPILER_RETYPED_H_
