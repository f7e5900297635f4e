#ifndef QMILL_SERIALIZERS_ONNX_DECODER_H_
#define QMILL_SERIALIZERS_ONNX_DECODER_H_

#include <functional>
#include <map>
#include <string>

#include "source_model.h"

// A decoder is exported with caches that grow, and whose length is part of its
// shapes. Here they get a fixed capacity, and their length becomes a state.
namespace qmill::onnx_import {

// The name of the sequence's length, for a model that gives it none.
inline constexpr char kUnnamedSequence[] = "sequence";

// If the states are caches, sets the capacity and the sequence's lengths.
absl::Status CompleteForDecoder(const ModelFile& file, ReadOptions& options);

// The elements of the inputs that are imported as constants.
using KnownInputs = std::map<std::string, Ints>;
using GraphImporter = std::function<absl::StatusOr<Graph>(const ReadOptions&,
                                                          const KnownInputs&)>;

absl::StatusOr<Graph> ImportDecoder(const SourceModel& model,
                                    const ReadOptions& options,
                                    const GraphImporter& import);

}  // namespace qmill::onnx_import

#endif  // QMILL_SERIALIZERS_ONNX_DECODER_H_
