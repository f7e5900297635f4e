#include "samples.h"

namespace qmill {

SampleFileOr OpenRaw(const std::filesystem::path& path,
                     const ModelInputs& inputs, const DataOptions& options) {
  QMILL_RETURN_IF_ERROR(CheckOneInput(inputs, "a raw file"));
  const ModelInput& input = inputs[0];
  QMILL_ASSIGN_OR_RETURN(const ScalarType type,
                         options.raw_type.empty()
                             ? input.type.scalar
                             : ParseScalarType(options.raw_type));
  QMILL_ASSIGN_OR_RETURN(const ByteSource source, SourceOfFile(path));
  const int64_t bytes = input.sample_size() * SizeOf(type);
  QMILL_REQUIRE(
      source.size > 0 && source.size % bytes == 0, "its ", source.size,
      " bytes are not samples of ", input.sample_size(), " ", NameOf(type),
      " numbers",
      options.raw_type.empty() ? "; --raw-type names another type" : "");
  QMILL_ASSIGN_OR_RETURN(
      NpyArray array,
      NpyArray::OfRaw(source, type, input.ShapeOf(source.size / bytes)));
  return SamplesOf(std::move(array), std::nullopt, input, options);
}

}  // namespace qmill
