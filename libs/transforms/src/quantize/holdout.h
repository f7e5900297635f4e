#ifndef QMILL_TRANSFORMS_QUANTIZE_HOLDOUT_H_
#define QMILL_TRANSFORMS_QUANTIZE_HOLDOUT_H_

#include "qmill/ir/data_source.h"
#include "qmill/ir/pass.h"

namespace qmill {

// Some of the batches of other data.
class Subset : public DataSource {
 public:
  explicit Subset(DataSource& all) : all_(all) {}

  void Add(int64_t index) { indices_.push_back(index); }
  int64_t size() const override { return std::ssize(indices_); }
  absl::StatusOr<Batch> Read(int64_t index) override {
    return all_.Read(indices_[index]);
  }

  // The context, with this as its data.
  PassContext In(PassContext context) {
    context.data = this;
    return context;
  }

 private:
  DataSource& all_;
  Ints indices_;
};

// Data in two parts: one to make a model from, and one to judge it by.
struct Holdout {
  // Every fourth batch judges, up to `most_judging`. Of fewer than four none
  // can be spared, and all do both.
  Holdout(DataSource& all, int64_t most_judging) : making(all), judging(all) {
    for (int64_t i = 0; i < all.size(); ++i) {
      const bool judges = i % 4 == 3 && judging.size() < most_judging;
      if (judges || all.size() < 4) judging.Add(i);
      if (!judges) making.Add(i);
    }
  }

  Subset making;
  Subset judging;
};

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_QUANTIZE_HOLDOUT_H_
