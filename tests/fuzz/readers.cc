#include "fuzz/readers.h"

#include <zlib.h>

#include <fstream>

#include "qm_generated.h"
#include "qmill/analysis/counts.h"
#include "qmill/backends/session.h"
#include "qmill/ir/file.h"
#include "qmill/ir/operators.h"
#include "qmill/serializers/data/data.h"
#include "qmill/serializers/native/native.h"
#include "support/support.h"

namespace qmill::test {
namespace {

// Guarded gives this code to an exception, which no check has foreseen.
std::string Unforeseen(const absl::Status& status) {
  return absl::IsInternal(status) ? std::string(status.message()) : "";
}

std::string Unexpected(const char* step, const absl::Status& status) {
  return status.ok() || absl::IsResourceExhausted(status)
             ? ""
             : absl::StrCat(step, ": ", status.message());
}

// Else no changed file would get past the checksum.
void RepairChecksum(std::string& bytes) {
  auto* data = reinterpret_cast<uint8_t*>(bytes.data());
  flatbuffers::Verifier verifier(data, bytes.size());
  if (!qm::VerifyFileBuffer(verifier)) return;
  const auto& model = *qm::GetFile(data)->model();
  flatbuffers::GetMutableRoot<flatbuffers::Table>(data)->SetField<uint32_t>(
      qm::File::VT_CHECKSUM, crc32_z(0, model.data(), model.size()));
}

bool IsQuickToRun(const Graph& graph) {
  double work = 0;
  WalkNodes(graph, [&](const Node& node) {
    for (const TensorType& type : node.type().elements()) {
      // An empty tensor may still have long axes to loop over.
      double elements = 1;
      for (const int64_t size : type.shape)
        elements *= std::max<int64_t>(size, 1);
      work += elements;
    }
    if (node.Is("max_pool") || node.Is("avg_pool")) {
      work += 1.0 * Window::Of(node).taps() * node.tensor().elements();
    }
    if (node.Is("while")) work += kMaxLoopTrips;
  });
  return work < 30'000 && CountGraph(graph).macs < 300'000;
}

bool HasOnlyIntegers(const Graph& graph) {
  bool only = true;
  WalkNodes(graph, [&](const Node& node) {
    for (const TensorType& type : node.type().elements())
      only &= !IsFloat(type.scalar);
  });
  return only;
}

std::string FaultInRunning(const Graph& graph) {
  const std::vector<Tensor> inputs = RandomInputs(graph);
  const auto expected = EvaluateGraph(graph, inputs);
  if (!expected.ok()) return Unforeseen(expected.status());
  const auto session = MakeSession(graph);
  if (!session.ok()) return Unexpected("planning", session.status());
  const absl::Status ran = (*session)->Run(inputs);
  if (!ran.ok()) return Unexpected("running", ran);
  return HasOnlyIntegers(graph) && (*session)->outputs() != *expected
             ? "the kernels differ from the reference"
             : "";
}

const TempFolder& Scratch() {
  static const TempFolder folder;
  return folder;
}

std::string FaultInUsing(const Graph& graph) {
  const auto saved = SerializeQm(graph);
  std::string fault =
      Unexpected("saving", saved.ok() ? ParseQm(*saved, Everything()).status()
                                      : saved.status());
  fault += FaultInRunning(graph);
  for (const char* format : {"onnx", "text", "tflite", "tosa"}) {
    fault += Unforeseen(WriteModel(graph, format, Scratch() / "exported"));
  }
  return fault;
}

std::string FaultInModel(absl::string_view format, std::string bytes) {
  const FormatDef& reader = *Check(Everything().Find<FormatDef>(format));
  const ModelFile file{"/nonexistent/model", std::move(bytes)};
  auto graph = Guarded([&] { return reader.read(file, {}, Everything()); });
  if (!graph.ok()) return Unforeseen(graph.status());
  std::string fault = Unexpected("verifying", Verify(*graph));
  if (!fault.empty() || !IsQuickToRun(*graph)) return fault;

  fault = FaultInUsing(*graph);
  if (!fault.empty()) return fault;
  MemoryData data = MemoryData::Random(*graph, 1);
  const auto compiled = Compile(*graph, "int8", {}, &data);
  return compiled.ok() ? FaultInUsing(*compiled)
                       : Unforeseen(compiled.status());
}

std::string FaultInData(const std::string& name, const std::string& bytes) {
  static const std::array models = {
      Parse("%x = placeholder() : float32[1,3,4] return %x"),
      Parse("%x = placeholder() : int8[2,4]<0.5:-3> return %x"),
      Parse("%x = placeholder() : int64[1] return %x"),
      Parse("%x = placeholder() : float32[1,3,5,4] return %x"),
      Parse("%x = placeholder() : int16[1,2,8] return %x"),
      Parse("%a = placeholder() : float16[1,4] %b = placeholder() : bool[1,4] "
            "return %a")};
  const auto path = Scratch().Write(name, bytes);
  DataOptions options;
  options.images.interpolation = bytes.size() % 2 == 0 ? "pillow" : "opencv";
  for (const Graph& model : models) {
    const auto data = OpenData(path, model, options);
    std::string fault = Unforeseen(data.status());
    // Going back reads the file again.
    for (const int64_t batch : {0, 2, 1}) {
      if (data.ok()) fault += Unforeseen((*data)->Read(batch).status());
    }
    if (!fault.empty()) return fault;
  }
  return "";
}

// The bytes are edits of a sound file, whose fingerprint no fuzzer would find.
std::string FaultInStatistics(const std::string& bytes) {
  static const Graph model = Parse(R"(
    %x = placeholder() : float32[1,2]
    %w = constant() {value = float32[2,2] [1, -2, 0.5, 3]}
    %b = constant() {value = float32[2] [0, 1]}
    %d = dense(%x, %w, %b)
    %y = tanh(%d)
    return %y)");
  const std::string path = Scratch() / "model.stats";
  static const std::string sound = [&] {
    MemoryData data = MemoryData::Random(model, 2);
    Check(Compile(model, "int8", {"calibrate.save=" + path}, &data));
    return Check(ReadFile(path));
  }();
  // Each three bytes name a place and its new value. One more cuts the file.
  std::string changed = sound;
  const auto* edits = reinterpret_cast<const uint8_t*>(bytes.data());
  for (size_t i = 0; i + 3 <= bytes.size(); i += 3)
    changed[(edits[i] << 8 | edits[i + 1]) % changed.size()] = bytes[i + 2];
  if (bytes.size() % 3 == 2)
    changed.resize(changed.size() * edits[bytes.size() - 1] / 256);
  Scratch().Write("model.stats", changed);
  constexpr const char* kMethods[] = {"mse", "minmax", "percentile", "entropy",
                                      "moving_average"};
  return Unforeseen(
      Compile(model, "int8",
              {absl::StrCat("calibrate.load=", path, ",", path),
               absl::StrCat("calibrate.method=",
                            kMethods[bytes.size() % std::size(kMethods)])},
              nullptr)
          .status());
}

}  // namespace

std::string FindFault(absl::string_view reader, std::string bytes) {
  if (reader == "arrays")
    return FaultInData(bytes.starts_with("PK") ? "data.npz" : "data.npy",
                       bytes);
  // A picture is known by its first bytes.
  if (reader == "pictures") return FaultInData("data.png", bytes);
  if (reader == "sound") return FaultInData("data.wav", bytes);
  if (reader == "tables")
    return FaultInData("data.csv", bytes) + FaultInData("data.bin", bytes);
  if (reader == "statistics") return FaultInStatistics(bytes);
  if (reader == "pipeline") {
    return Unforeseen(
        Pipeline::Load(Scratch().Write("pipeline.yaml", bytes), Plugins())
            .status());
  }
  if (reader == "qm") RepairChecksum(bytes);
  return FaultInModel(reader, std::move(bytes));
}

}  // namespace qmill::test
