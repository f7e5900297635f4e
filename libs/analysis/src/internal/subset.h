#ifndef QMILL_ANALYSIS_INTERNAL_SUBSET_H_
#define QMILL_ANALYSIS_INTERNAL_SUBSET_H_

#include <algorithm>
#include <numeric>
#include <utility>

#include "qmill/ir/pass.h"

namespace qmill {

// Some of the batches of other data.
class Subset : public DataSource {
 public:
  // `indices` rise.
  static Subset Of(DataSource& all, Ints indices) {
    return {all, std::move(indices), /*are_left_out=*/false};
  }
  static Subset First(DataSource& all, int64_t count) {
    Ints indices(std::min(count, all.size()));
    std::iota(indices.begin(), indices.end(), 0);
    return Of(all, std::move(indices));
  }
  static Subset AllBut(DataSource& all, Ints indices) {
    return {all, std::move(indices), /*are_left_out=*/true};
  }

  int64_t size() const override {
    return are_left_out_ ? all_.size() - std::ssize(indices_)
                         : std::ssize(indices_);
  }
  absl::StatusOr<Batch> Read(int64_t index) override {
    if (!are_left_out_) return all_.Read(indices_[index]);
    for (const int64_t gap : indices_) index += gap <= index;
    return all_.Read(index);
  }
  bool is_remote() const override { return are_left_out_ && all_.is_remote(); }
  absl::Status Spread(const ShardJob& job, const ShardSink& sink) override {
    QMILL_REQUIRE(job.left_out.empty(), "batches are left out twice");
    ShardJob narrower = job;
    narrower.left_out = indices_;
    return all_.Spread(narrower, sink);
  }

  // The context, with this as its data.
  PassContext In(PassContext context) {
    context.data = this;
    return context;
  }

 private:
  Subset(DataSource& all, Ints indices, bool are_left_out)
      : all_(all), indices_(std::move(indices)), are_left_out_(are_left_out) {}

  DataSource& all_;
  Ints indices_;
  bool are_left_out_;
};

}  // namespace qmill

#endif  // QMILL_ANALYSIS_INTERNAL_SUBSET_H_
