#include "kernels/chain.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "absl/strings/str_join.h"

namespace qmill {
namespace {

constexpr size_t kLongestChain = 8;
// A smaller tensor stays in the second-level cache as it is.
constexpr int64_t kLeastBytes = 768 << 10;
// Of the largest band.
constexpr int64_t kBandBytes = 192 << 10;
// Two threads both compute the lines at their border, up to this share.
constexpr double kMostRepeated = 0.1;

struct Link {
  const Node* node;
  const LineKernel* kernel;

  int64_t lines() const { return node->shape()[1]; }
  int64_t line_bytes() const { return node->tensor().bytes() / lines(); }
};

bool IsImage(const Node& node) {
  return !node.type().is_tuple() && node.tensor().rank() >= 4 &&
         node.shape()[0] == 1;
}

// Whether a backend has them as conversions and what goes with those, which
// take so little time for each byte that they share a loop at any size.
bool ConvertTogether(const Node& a, const Node& b) {
  const auto is_light = [](const Node& node) {
    return node.op().Has(kConverts) || node.op().Has(kMovesData) ||
           (node.op().Has(kElementwise) && IsFloat(node.scalar()));
  };
  return !a.backend().empty() && a.backend() == b.backend() && is_light(a) &&
         is_light(b);
}

// The lines of the link before it that link `i` reads for those.
Share SourceOf(absl::Span<const Link> links, size_t i, Share lines) {
  if (lines.begin >= lines.end) return {0, 0};
  const Share all = links[i].kernel->SourceLines(lines);
  const int64_t count = links[i - 1].lines();
  return {std::clamp<int64_t>(all.begin, 0, count),
          std::clamp<int64_t>(all.end, 0, count)};
}

bool RepeatsLittle(absl::Span<const Link> links) {
  const int64_t lines = links.back().lines();
  Share upper{0, lines / 2};
  Share lower{lines / 2, lines};
  for (size_t i = links.size() - 1; i > 0; --i) {
    upper = SourceOf(links, i, upper);
    lower = SourceOf(links, i, lower);
  }
  return upper.end - lower.begin <= kMostRepeated * links[0].lines();
}

class ChainKernel : public HostKernel {
 public:
  ChainKernel(std::vector<Link> links, std::vector<const Node*>& operands)
      : links_(std::move(links)) {
    const int64_t lines = links_.back().lines();
    // Lines go in pairs, as depthwise layers take them.
    for (band_ = 2; band_ < lines && LargestBand(band_ + 2) <= kBandBytes;)
      band_ += 2;
    for (size_t i = 0; i < links_.size(); ++i) {
      const Link& link = links_[i];
      Stage& stage =
          stages_.emplace_back(Stage{link.line_bytes(), buffer_bytes_});
      for (size_t o = 0; o < std::min<size_t>(link.node->operands().size(), 2);
           ++o) {
        const Node* operand = link.node->operands()[o];
        if (i > 0 && operand == links_[i - 1].node) continue;
        stage.inputs[o] = std::ssize(operands);
        operands.push_back(operand);
      }
      if (i + 1 < links_.size())
        buffer_bytes_ +=
            RoundUp(MostLines(i, band_) * stage.line_bytes, 64) + kOverrun;
      own_scratch_ = std::max(own_scratch_, link.kernel->scratch_bytes());
    }
  }

  int64_t scratch_bytes() const override {
    return buffer_bytes_ + own_scratch_;
  }
  int64_t max_parts() const override {
    int64_t most = 1;
    for (const Link& link : links_)
      most = std::max(most, link.kernel->max_parts());
    return std::min(most, links_.back().lines() / 2);
  }
  std::string name() const override {
    return absl::StrCat(
        "bands: ",
        absl::StrJoin(links_, ", ", [](std::string* text, const Link& link) {
          text->append(link.kernel->name());
        }));
  }

  void Run(const KernelCall& call) const override {
    const Share lines = Share::Of(links_.back().lines(), call);
    const size_t last = links_.size() - 1;
    std::array<Share, kLongestChain> held{};
    std::array<Share, kLongestChain> fresh;
    for (int64_t first = lines.begin; first < lines.end; first += band_) {
      fresh[last] = {first, std::min(first + band_, lines.end)};
      for (size_t i = last; i > 0; --i) {
        fresh[i - 1] = Advance(stages_[i - 1], SourceOf(links_, i, fresh[i]),
                               held[i - 1], call.scratch);
      }
      std::byte* before = nullptr;
      for (size_t i = 0; i < links_.size(); ++i) {
        const Stage& stage = stages_[i];
        Sources sources = {before, before};
        for (int o = 0; o < 2; ++o) {
          if (stage.inputs[o] >= 0)
            sources[o] = call.inputs[stage.inputs[o]].data();
        }
        before = i == last ? call.outputs[0].mutable_data()
                           : call.scratch + stage.buffer -
                                 held[i].begin * stage.line_bytes;
        if (fresh[i].begin < fresh[i].end) {
          links_[i].kernel->RunLines(sources, fresh[i], before,
                                     call.scratch + buffer_bytes_);
        }
      }
    }
  }

 private:
  struct Stage {
    int64_t line_bytes;
    int64_t buffer;  // In scratch.
    // Which of the call's inputs each source is; -1 for the link before.
    int64_t inputs[2] = {-1, -1};
  };

  // Makes the stage's buffer start with the lines that are needed, and gives
  // those of them that it lacks.
  static Share Advance(const Stage& stage, Share needed, Share& held,
                       std::byte* scratch) {
    if (needed.begin >= needed.end) return needed;
    std::byte* const buffer = scratch + stage.buffer;
    const Share before = std::exchange(held, needed);
    if (needed.begin < before.begin || needed.begin >= before.end)
      return needed;
    std::memmove(buffer,
                 buffer + (needed.begin - before.begin) * stage.line_bytes,
                 (before.end - needed.begin) * stage.line_bytes);
    return {before.end, needed.end};
  }

  // Of link `i`, for that many of the last.
  int64_t MostLines(size_t i, int64_t band) const {
    for (size_t later = links_.size() - 1; later > i; --later) {
      const Share lines = links_[later].kernel->SourceLines({0, band});
      band = std::min(lines.end - lines.begin, links_[later - 1].lines());
    }
    return band;
  }

  int64_t LargestBand(int64_t band) const {
    int64_t largest = 0;
    for (const Link& link : links_)
      largest = std::max(largest, link.node->tensor().bytes());
    return largest * band / links_.back().lines();
  }

  std::vector<Link> links_;
  std::vector<Stage> stages_;
  int64_t band_;
  int64_t buffer_bytes_ = 0;
  int64_t own_scratch_ = 0;
};

}  // namespace

std::vector<Chain> FindChains(
    const Graph& graph, absl::Span<const std::unique_ptr<HostKernel>> kernels) {
  const std::vector<int> uses = CountUses(graph);
  std::vector<std::vector<Link>> found;
  // By node index: the links that it ends.
  Ints ends(graph.nodes().size(), -1);
  for (const Node* node : graph.nodes()) {
    const auto* kernel =
        dynamic_cast<const LineKernel*>(kernels[node->index()].get());
    if (kernel == nullptr || !IsImage(*node) || !kernel->runs_lines()) continue;
    int64_t& own = ends[node->index()];
    // Of two operands, the later one is the branch of a residual block.
    const Node* source = nullptr;
    for (int64_t o = 0; o < std::ssize(node->operands()); ++o) {
      const Node& operand = node->operand(o);
      if (kernel->TakesLines(o) && ends[operand.index()] >= 0 &&
          uses[operand.index()] == 1 &&
          (operand.tensor().bytes() >= kLeastBytes ||
           ConvertTogether(operand, *node)) &&
          (source == nullptr || operand.index() > source->index()))
        source = &operand;
    }
    if (source != nullptr) {
      std::vector<Link>& links = found[ends[source->index()]];
      links.push_back({node, kernel});
      if (links.size() <= kLongestChain && RepeatsLittle(links)) {
        own = ends[source->index()];
        continue;
      }
      links.pop_back();
    }
    own = std::ssize(found);
    found.push_back({{node, kernel}});
  }
  std::vector<Chain> chains;
  for (std::vector<Link>& links : found) {
    if (links.size() < 2) continue;
    Chain& chain = chains.emplace_back();
    for (const Link& link : links) chain.nodes.push_back(link.node);
    chain.kernel =
        std::make_unique<ChainKernel>(std::move(links), chain.operands);
  }
  return chains;
}

}  // namespace qmill
