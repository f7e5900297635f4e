#include <map>
#include <set>

#include "internal/batches.h"
#include "internal/excerpt.h"
#include "internal/stream.h"
#include "qmill/analysis/evaluation.h"

namespace qmill {

absl::Status StreamOutputs(const Runnable& model, DataSource& data,
                           const std::string& glob, const RowSink& sink) {
  Stream stream(model.graph, model.executor);
  for (int64_t i = 0; i < data.size(); ++i) {
    QMILL_ASSIGN_OR_RETURN(const Batch batch, data.Read(i));
    // A value is seen again as it leaves its region.
    std::map<std::string, Tensor> dumps;
    const Observer dump = [&](const Node& node, const Tensor& value) {
      if (MatchesGlob(node, glob))
        dumps.try_emplace(node.name(), value.Clone());
    };
    QMILL_RETURN_IF_ERROR(
        stream.Run(batch, i > 0, glob.empty() ? Observer() : dump));
    QMILL_REQUIRE(glob.empty() || !dumps.empty(), "no node matches '", glob,
                  "'");
    std::set<std::string> taken;
    const auto send = [&](std::string name, const Tensor& value) {
      while (!taken.insert(name).second) name += "_";
      return sink(name, RowsOf(value, batch));
    };
    for (const Tensor& output : stream.outputs()) {
      QMILL_RETURN_IF_ERROR(send(absl::StrCat("out", taken.size()), output));
    }
    for (const auto& [name, value] : dumps)
      QMILL_RETURN_IF_ERROR(send(name, value));
  }
  return absl::OkStatus();
}

absl::StatusOr<NamedTensors> CollectOutputs(const Runnable& model,
                                            DataSource& data,
                                            const std::string& glob) {
  std::vector<std::string> order;
  std::map<std::string, std::pair<TensorType, std::string>> joined;
  QMILL_RETURN_IF_ERROR(StreamOutputs(
      model, data, glob, [&](const std::string& name, const Tensor& rows) {
        const auto [entry, is_new] = joined.try_emplace(name, rows.type(), "");
        auto& [type, bytes] = entry->second;
        if (is_new) order.push_back(name);
        if (!is_new) type.shape[0] += rows.shape()[0];
        absl::StrAppend(&bytes, rows.bytes());
        return absl::OkStatus();
      }));
  NamedTensors all;
  for (const std::string& name : order) {
    QMILL_ASSIGN_OR_RETURN(
        Tensor whole,
        Tensor::FromBytes(joined[name].first, joined[name].second));
    all.emplace_back(name, std::move(whole));
  }
  return all;
}

}  // namespace qmill
