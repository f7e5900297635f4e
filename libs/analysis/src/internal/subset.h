#ifndef QMILL_ANALYSIS_INTERNAL_SUBSET_H_
#define QMILL_ANALYSIS_INTERNAL_SUBSET_H_

#include <algorithm>
#include <numeric>
#include <utility>

#include "qmill/ir/pass.h"

namespace qmill {

// Neighbouring steps of a stream are alike, so this many tell as much as one
// independent batch.
inline int64_t StepsPerSample(const DataSource& data) {
  return data.has_streams() ? 32 : 1;
}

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
    QMILL_ASSIGN_OR_RETURN(Batch batch, all_.Read(Source(index)));
    batch.continues =
        batch.continues && index > 0 && Source(index - 1) + 1 == Source(index);
    return batch;
  }
  bool has_streams() const override { return all_.has_streams(); }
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

  int64_t Source(int64_t index) const {
    if (!are_left_out_) return indices_[index];
    for (const int64_t gap : indices_) index += gap <= index;
    return index;
  }

  DataSource& all_;
  Ints indices_;
  bool are_left_out_;
};

}  // namespace qmill

#endif  // QMILL_ANALYSIS_INTERNAL_SUBSET_H_
