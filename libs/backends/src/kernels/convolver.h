#ifndef QMILL_KERNELS_CONVOLVER_H_
#define QMILL_KERNELS_CONVOLVER_H_

#include <cstring>
#include <optional>
#include <vector>

#include "kernels/band.h"
#include "kernels/kernels.h"
#include "kernels/output_stage.h"
#include "qmill/ir/requantization.h"

namespace qmill {

// Convolution, dense and matmul, in float and integers, without im2col. A band
// of input rows is staged once; each output pixel is then an offset into it,
// and its window a list of segments.
class Convolver {
 public:
  Convolver(const Node& node, const ConvGeometry& geometry, int64_t zero_point,
            Packing packing, const Simd& simd);

  // Offsets into a band and its results are 32 bits.
  bool fits() const;
  int64_t scratch_bytes() const {
    return band_.ScratchBytes(band_lines_) +
           GatheredBytes() * (packing_ == Packing::kSplitTiles ? 2 : 1);
  }
  int64_t max_parts() const;
  // 16-bit weights are packed as two planes: their low bytes, then their high.
  int64_t planes() const { return planes_; }
  // Before Plan: 16-bit weights stay whole, for a caller that has proved that
  // its sums fit their lanes.
  void UseOnePlane() { planes_ = 1; }
  // After Plan: whether sums go from their lanes straight to the results.
  bool stays_in_lanes() const { return epilogue_.has_value(); }
  // Of one plane.
  int64_t packed_bytes() const;

  Packing packing() const { return packing_; }
  const ConvGeometry& geometry() const { return geometry_; }
  // After the last Pack: frees what only that and Layout need.
  void ForgetSlots() { slots_ = std::vector<int32_t>(); }
  // After Plan: equal for two convolvers that pack alike.
  Ints Layout() const;

  // `largest_sum` bounds the size of every integer sum, with its bias. Filters
  // past the node's own repeat its biases and ratios.
  void Plan(const Node& node, const Tensor& bias, int64_t largest_sum);

  // weight(filter, index) gives a weight without its zero point, in the type of
  // the packing.
  template <typename Weight>
  void Pack(Weight weight, std::byte* packed) const {
    using T = decltype(weight(0, 0));
    std::memset(packed, 0, packed_bytes());
    for (const Panel& panel : panels_) {
      T* step = reinterpret_cast<T*>(packed + panel.weight_offset);
      for (size_t first = 0; first < slots_.size(); first += slots_per_step_) {
        for (int64_t slot = 0; slot < slots_per_step_; ++slot) {
          const int64_t index = slots_[first + slot];
          for (int64_t f = 0; index >= 0 && f < panel.filters; ++f) {
            step[f * slots_per_step_ + slot] =
                weight(panel.first_filter + f, index);
          }
        }
        step += panel.vectors * simd_.lanes * slots_per_step_;
      }
    }
  }

  // The same for a matrix of floats or int16 that a product takes as they are,
  // with a row for each filter if it is transposed. False if it is too small.
  bool PackMatrix(const std::byte* values, bool is_transposed,
                  std::byte* packed) const;

  void Run(const std::byte* x, const std::byte* weights, std::byte* out,
           const KernelCall& call) const;
  // The same for some of the output lines and panels.
  void Run(const std::byte* x, const std::byte* weights, std::byte* out,
           Share lines, Share panels, std::byte* scratch) const;
  // A panel is 2 * lanes filters, or what is left of a group.
  int64_t panels() const { return std::ssize(panels_); }

 private:
  // Filters that are multiplied together.
  struct Panel {
    int64_t first_filter;
    int64_t filters;
    int64_t vectors;
    int64_t input_offset;   // In bytes from the start of a pixel.
    int64_t weight_offset;  // In bytes.
  };

  // Output lines that take the same steps. Where staged rows hold two of the
  // image, a window may start on either, so lines may alternate between two.
  struct Phase {
    int64_t first_step = 0;
    std::vector<Segment> segments;
    // For each of its pixels in a band.
    std::vector<int32_t> input_offsets;
    std::vector<int32_t> output_offsets;
    // How many of those each count of its lines has.
    Ints ends = {0};

    void Add(int64_t input_offset, int64_t output_offset) {
      input_offsets.push_back(input_offset);
      output_offsets.push_back(output_offset);
    }
  };

  void CutSegments(Phase& phase);
  void CutStagedRows(int64_t first_row, Phase& phase);
  void CutPhases();
  void ListPixels();
  void GatherWindows();
  int64_t GatheredBytes() const;
  // Gives the rows, and how tiles read them.
  const std::byte* Gather(const std::byte* band, int64_t lines,
                          std::byte* scratch, TileInput& tiles) const;
  void CutPanels();
  int64_t StepBytes(const Panel& panel) const;

  // One phase of a band, ready to be multiplied.
  struct Work {
    const Phase& phase;
    const std::byte* band;
    const std::byte* weights;
    std::byte* out;
    TileInput tiles;
    bool prefetches;
  };

  void RunPhase(const Work& work, int64_t pixels, Share panels) const;
  void RunPanel(const Work& work, int64_t p, Share pixels, int32_t* sums) const;
  // The panels of a lone pixel lie side by side, and are stored together.
  void RunPixel(const std::byte* band, const std::byte* weights, Share panels,
                std::byte* out) const;
  // For sums that lanes cannot hold or requantize: adds up pieces in 64 bits.
  void RunWide(PanelProduct whole, const Panel& panel, const Tile& tile) const;
  void AddUpPieces(PanelProduct whole, const Panel& panel,
                   double* totals) const;

  const Simd& simd_;
  ConvGeometry geometry_;
  Packing packing_;
  void (*multiply_)(const PanelProduct&);
  Band band_;
  int64_t band_lines_;
  bool input_is_signed_;
  int64_t output_size_;
  int sum_bits_;
  int64_t planes_;
  bool saturates_ = false;
  std::optional<Requantization> stage_;

  int64_t steps_ = 0;  // Of all phases.
  int64_t slots_per_step_;
  // For each slot of each step, its index in a filter, or -1.
  std::vector<int32_t> slots_;
  std::vector<Phase> phases_;
  // What is gathered, if the one phase reads gathered rows.
  Phase windows_;
  std::vector<Panel> panels_;
  Tensor bias_;  // By panel; for floats, their bits. Tiles want it aligned.
  std::optional<Epilogue> epilogue_;
  Ints wide_bias_;
  std::optional<WideStage> wide_stage_;
};

}  // namespace qmill

#endif  // QMILL_KERNELS_CONVOLVER_H_
