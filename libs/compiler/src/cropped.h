#ifndef QMILL_COMPILER_CROPPED_H_
#define QMILL_COMPILER_CROPPED_H_

#include <utility>
#include <vector>

#include "qmill/ir/builder.h"
#include "qmill/ir/data_source.h"
#include "qmill/ir/rewriter.h"
#include "qmill/runtime/model.h"

namespace qmill::compiler {

// The data of a model's first entry point, cut to the inputs of a smaller one.
class Cropped : public DataSource {
 public:
  Cropped(DataSource& data, const Graph& entry)
      : data_(data), registry_(entry.registry()), ports_(InputsOf(entry)) {}

  int64_t size() const override { return data_.size(); }
  bool has_streams() const override { return data_.has_streams(); }

  absl::StatusOr<Batch> Read(int64_t index) override {
    QMILL_ASSIGN_OR_RETURN(const Batch whole, data_.Read(index));
    QMILL_REQUIRE(whole.inputs.size() == ports_.size(), kUnsuited);
    Batch batch{.continues = whole.continues};
    for (const Port& port : ports_) {
      const size_t rank = port.type.shape.size();
      GraphBuilder builder(registry_);
      const NodeOr part = Folded(
          builder.Op("slice",
                     {builder.Constant(whole.inputs[batch.inputs.size()])},
                     {{"begin", Ints(rank)},
                      {"steps", Ints(rank, 1)},
                      {"shape", port.type.shape}}),
          builder);
      QMILL_REQUIRE(part.ok() && (*part)->constant() != nullptr, kUnsuited);
      batch.inputs.push_back(*(*part)->constant());
    }
    return batch;
  }

 private:
  static constexpr char kUnsuited[] =
      "the data is for the first entry point, and cannot be cut to this one's "
      "inputs";

  DataSource& data_;
  const Registry& registry_;
  std::vector<Port> ports_;
};

}  // namespace qmill::compiler

#endif  // QMILL_COMPILER_CROPPED_H_
