#ifndef QMILL_SERIALIZERS_NATIVE_NATIVE_H_
#define QMILL_SERIALIZERS_NATIVE_NATIVE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "qmill/ir/file.h"
#include "qmill/ir/format.h"
#include "qmill/ir/registry.h"

// qmill's own model format, .qm.
namespace qmill {

inline constexpr uint32_t kQmFormatVersion = 2;

// Registers the format "qm".
QMILL_API absl::Status RegisterNative(Registry& registry);

// The same graph always gives the same bytes.
QMILL_API absl::StatusOr<std::string> SerializeQm(const Graph& graph);

// A file that is not written yet. It shares the constants of its graphs.
struct QMILL_API QmFile {
  // Equal constants are stored once.
  static absl::StatusOr<QmFile> Of(absl::Span<const Graph> entries);

  // A Filler, for WriteFileInParts.
  bool operator()(const ByteSink& sink) const;
  absl::StatusOr<std::string> ToString() const;

  std::string head;
  std::vector<Tensor> data;
  int64_t size = 0;
};

// Every entry point. Their constants are views of `file`, which is as ViewFile
// gives it.
QMILL_API absl::StatusOr<std::vector<Graph>> ParseQmEntries(
    const Tensor& file, const Registry& registry,
    const ReadOptions& options = {});

// Checks the version, the checksums, the structure and every node. Gives the
// first entry point with the options' signature and sizes.
QMILL_API absl::StatusOr<Graph> ParseQm(absl::string_view bytes,
                                        const Registry& registry,
                                        const ReadOptions& options = {});

// Keeps those with the options' signatures and sizes, of which there must be
// one.
QMILL_API absl::Status SelectEntries(const ReadOptions& options,
                                     std::vector<Graph>& entries);

}  // namespace qmill

#endif  // QMILL_SERIALIZERS_NATIVE_NATIVE_H_
