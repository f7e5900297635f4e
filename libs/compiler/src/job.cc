#include "job.h"

#include <string_view>

#include "internal/packing.h"

namespace qmill::compiler {
namespace {

template <typename Visitor>
auto VisitFields(Job& job, std::vector<std::string>& filled, Floats& fills,
                 Visitor& visitor) {
  return visitor(job.isa, job.plugins, job.task, job.parameters, job.left_out,
                 job.graphs, job.batch, job.data.images.normalization.mean,
                 job.data.images.normalization.deviation, job.data.needs_labels,
                 filled, fills);
}

}  // namespace

std::string Job::Pack() {
  std::vector<std::string> filled;
  Floats fills;
  for (const auto& [name, value] : data.fills) {
    filled.push_back(name);
    fills.push_back(value);
  }
  Packer packer;
  packer(std::string(QMILL_VERSION));
  VisitFields(*this, filled, fills, packer);
  return packer.Take();
}

absl::StatusOr<Job> Job::Unpack(absl::string_view bytes) {
  Unpacker unpacker(bytes);
  std::string version;
  QMILL_RETURN_IF_ERROR(unpacker(version));
  QMILL_REQUIRE(version == QMILL_VERSION, "the driver has qmill ", version,
                ", but a worker has " QMILL_VERSION);
  Job job;
  std::vector<std::string> filled;
  Floats fills;
  QMILL_RETURN_IF_ERROR(VisitFields(job, filled, fills, unpacker));
  QMILL_RETURN_IF_ERROR(Unpacker::Require(
      filled.size() == fills.size() && !job.graphs.empty() && job.batch > 0));
  for (size_t i = 0; i < fills.size(); ++i)
    job.data.fills[filled[i]] = fills[i];
  return job;
}

uint64_t ShardHeader::HashOf(absl::string_view job) {
  return std::hash<std::string_view>()({job.data(), job.size()});
}

absl::Status InSamples(const absl::Status& status, int64_t first) {
  return first == 0 ? status
                    : InContext(status, "counting from sample ", first);
}

}  // namespace qmill::compiler
