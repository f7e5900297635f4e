#include <zlib.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "absl/strings/ascii.h"
#include "common/flatbuffer_limits.h"
#include "qm_generated.h"
#include "qmill/ir/builder.h"
#include "qmill/ir/file.h"
#include "qmill/serializers/native/native.h"
#include "qmill/serializers/native/version.h"

namespace qmill {
namespace {

absl::StatusOr<Tensor> ReadBlob(const qm::Blob& blob, TensorType type) {
  const auto& bytes = *blob.bytes();
  if (!blob.nibbles()) {
    return Tensor::FromBytes(
        std::move(type),
        {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  }
  QMILL_REQUIRE(type.scalar == ScalarType::kInt4 &&
                    (type.elements() + 1) / 2 == bytes.size(),
                "packed data does not suit ", ToString(type));
  Tensor tensor(std::move(type));
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const int nibble = bytes[i / 2] >> (i % 2 * 4) & 0xF;
    tensor.mutable_data<int8_t>()[i] = (nibble ^ 8) - 8;
  }
  return tensor;
}

// A model must never choose a path to load code from, whatever the host does
// with the name.
bool IsPlainName(const std::string& name) {
  return !name.empty() && name[0] != '.' && ExtensionOf(name) != ".so" &&
         std::ranges::all_of(name, [](char c) {
           return absl::ascii_isalnum(c) || c == '_' || c == '-' || c == '.';
         });
}

absl::Status LoadProviders(const qm::Model& model, const Registry& registry,
                           const ReadOptions& options) {
  for (const qm::Provider* provider : *model.providers()) {
    const std::string name = provider->name()->str();
    if (registry.VersionOf(name) != nullptr) continue;
    absl::Status loading;
    if (options.load_plugin && IsPlainName(name))
      loading = options.load_plugin(name);
    QMILL_REQUIRE(
        registry.VersionOf(name) != nullptr,
        "the model needs the operators of plugin '", name, "' ",
        provider->version()->str(), "; load it with --plugin",
        loading.ok() ? "" : absl::StrCat(" (", loading.message(), ")"));
  }
  return absl::OkStatus();
}

class Reader {
 public:
  Reader(const qm::Model& model, const Registry& registry, int64_t file_bytes)
      : model_(model),
        registry_(registry),
        file_bytes_(file_bytes),
        blobs_(model.blobs()->size()) {}

  absl::StatusOr<Graph> Read() {
    QMILL_REQUIRE(model_.graphs()->size() > 0, "the model has no graph");
    int64_t nodes = 0;
    for (const qm::Graph* stored : *model_.graphs())
      nodes += stored->nodes()->size();
    QMILL_RETURN_IF_ERROR(CheckNodeCount(nodes));
    for (const qm::Graph* stored : *model_.graphs()) {
      depth_ = 0;
      QMILL_ASSIGN_OR_RETURN(Graph graph, ReadGraph(*stored));
      graphs_.push_back({std::make_shared<Graph>(std::move(graph)), depth_});
    }
    return std::move(*graphs_.back().graph);
  }

 private:
  struct Nested {
    std::shared_ptr<Graph> graph;  // Null once a node has taken it.
    int depth;
  };

  // Counts a copy. Past the limit it gives no more data, and ReadGraph fails.
  template <typename Vector>
  bool Afford(const Vector* vector) {
    copied_bytes_ += BytesOf(vector);
    return vector != nullptr && CheckCopies().ok();
  }
  absl::Status CheckCopies() const {
    return CheckExpansion(copied_bytes_, file_bytes_);
  }

  template <typename Result, typename Vector>
  Result Copy(const Vector* vector) {
    return Afford(vector) ? Result(vector->begin(), vector->end()) : Result();
  }
  std::string Text(const flatbuffers::String* text) {
    return Afford(text) ? text->str() : "";
  }
  template <typename Result, typename List>
  Result Numbers(const List* list) {
    if (list == nullptr) return {};
    const auto* wide = list->wide();
    if (wide == nullptr) return Copy<Result>(list->narrow());
    if (!Afford(wide) || wide->size() == 0) return {};
    // The verifier does not check that 64-bit elements are aligned.
    Result numbers(wide->size());
    std::memcpy(numbers.data(), wide->Data(), BytesOf(wide));
    return numbers;
  }
  std::vector<std::string> Texts(
      const flatbuffers::Vector<flatbuffers::Offset<flatbuffers::String>>*
          list) {
    std::vector<std::string> texts;
    if (!Afford(list)) return texts;
    for (const flatbuffers::String* text : *list) texts.push_back(Text(text));
    return texts;
  }

  absl::StatusOr<TensorType> ReadType(const qm::TensorType& stored) {
    TensorType type{
        .shape = Numbers<Ints>(stored.shape()),
        .quantization = {Numbers<Floats>(stored.scales()),
                         Numbers<Ints>(stored.zero_points()), stored.axis()}};
    QMILL_ASSIGN_OR_RETURN(type.scalar,
                           ParseScalarType(stored.scalar()->str()));
    if (stored.zero_points() == nullptr) {
      type.quantization.zero_points.resize(type.quantization.scales.size());
    }
    QMILL_RETURN_IF_ERROR(type.Validate());
    return type;
  }

  absl::StatusOr<Tensor> ReadTensor(const qm::TensorValue& stored) {
    QMILL_ASSIGN_OR_RETURN(TensorType type, ReadType(*stored.type()));
    QMILL_REQUIRE(stored.blob() < blobs_.size(), "a tensor has no data");
    std::optional<Tensor>& blob = blobs_[stored.blob()];
    if (blob && blob->type().bytes() == type.bytes())
      return blob->View(std::move(type));
    const qm::Blob& data = *model_.blobs()->Get(stored.blob());
    if (!Afford(data.bytes())) return CheckCopies();
    QMILL_ASSIGN_OR_RETURN(blob, ReadBlob(data, std::move(type)));
    return *blob;
  }

  absl::StatusOr<Attribute> ReadValue(const qm::Attribute& stored) {
    switch (stored.value_type()) {
      case qm::Value::IntValue:
        return stored.value_as_IntValue()->value();
      case qm::Value::FloatValue:
        return std::bit_cast<double>(stored.value_as_FloatValue()->bits());
      case qm::Value::StringValue:
        return Text(stored.value_as_StringValue()->value());
      case qm::Value::IntList:
        return Numbers<Ints>(stored.value_as_IntList());
      case qm::Value::FloatList:
        return Numbers<Floats>(stored.value_as_FloatList());
      case qm::Value::TensorValue:
        return ReadTensor(*stored.value_as_TensorValue());
      default:
        return Invalid("attribute '", stored.name()->str(),
                       "' is of an unknown kind");
    }
  }

  absl::Status ReadAttributes(
      const flatbuffers::Vector<flatbuffers::Offset<qm::Attribute>>* list,
      Attributes& attributes) {
    for (uint32_t i = 0; i < flatbuffers::VectorLength(list); ++i) {
      QMILL_ASSIGN_OR_RETURN(attributes[Text(list->Get(i)->name())],
                             ReadValue(*list->Get(i)));
    }
    return absl::OkStatus();
  }

  NodeOr ReadNode(const qm::Node& stored,
                  const std::vector<const Node*>& earlier,
                  GraphBuilder& builder) {
    NodeSpec spec{.op = Text(stored.op()),
                  .name = Text(stored.name()),
                  .sources = Texts(stored.sources()),
                  .backend = Text(stored.backend())};
    for (const int64_t index : Copy<Ints>(stored.operands())) {
      QMILL_REQUIRE(index < std::ssize(earlier), "an operand is not defined");
      spec.operands.push_back(earlier[index]);
    }
    for (const int64_t index : Copy<Ints>(stored.graphs())) {
      QMILL_REQUIRE(
          index < std::ssize(graphs_) && graphs_[index].graph != nullptr,
          "a nested graph is not defined");
      spec.graphs.push_back(std::move(graphs_[index].graph));
      depth_ = std::max(depth_, graphs_[index].depth + 1);
    }
    QMILL_REQUIRE(depth_ <= kMaxNesting, "graphs nest more than ", kMaxNesting,
                  " deep");
    QMILL_RETURN_IF_ERROR(ReadAttributes(stored.attributes(), spec.attributes));
    QMILL_RETURN_IF_ERROR(
        ReadAttributes(stored.annotations(), spec.annotations));
    if (spec.op == "constant") return builder.Add(std::move(spec));

    std::vector<TensorType> types;
    for (const qm::TensorType* type : *stored.types()) {
      QMILL_ASSIGN_OR_RETURN(types.emplace_back(), ReadType(*type));
    }
    QMILL_REQUIRE(stored.is_tuple() || types.size() == 1, "expected one type");
    return builder.AddTyped(std::move(spec), stored.is_tuple()
                                                 ? Type::Tuple(types)
                                                 : Type(types[0]));
  }

  absl::StatusOr<Graph> ReadGraph(const qm::Graph& stored) {
    GraphBuilder builder(registry_);
    std::vector<const Node*> nodes;
    for (const qm::Node* node : *stored.nodes()) {
      const NodeOr made = ReadNode(*node, nodes, builder);
      QMILL_RETURN_IF_ERROR(CheckCopies());
      if (!made.ok())
        return InContext(made.status(), "node '", node->name()->str(), "'");
      nodes.push_back(*made);
    }
    QMILL_REQUIRE(stored.result() < nodes.size(), "a graph has no result");
    std::vector<std::string> output_names = Texts(stored.output_names());
    QMILL_RETURN_IF_ERROR(CheckCopies());
    return builder.Finish(nodes[stored.result()], std::move(output_names));
  }

  const qm::Model& model_;
  const Registry& registry_;
  int64_t file_bytes_;
  int64_t copied_bytes_ = 0;
  std::vector<std::optional<Tensor>> blobs_;
  std::vector<Nested> graphs_;
  int depth_ = 0;  // Of the graph being read.
};

template <typename Root>
const Root* VerifiedRoot(const uint8_t* data, size_t size) {
  auto verifier = VerifierOf({reinterpret_cast<const char*>(data), size});
  return verifier.VerifyBuffer<Root>(nullptr) ? flatbuffers::GetRoot<Root>(data)
                                              : nullptr;
}

}  // namespace

absl::StatusOr<Graph> ParseQm(absl::string_view bytes, const Registry& registry,
                              const ReadOptions& options) {
  constexpr char kDamaged[] =
      "the file is truncated or damaged; compile the model again";
  QMILL_REQUIRE(bytes.size() >= 8 && qm::FileBufferHasIdentifier(bytes.data()),
                "this is not a .qm file");
  const auto* file = VerifiedRoot<qm::File>(
      reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  QMILL_REQUIRE(file != nullptr, kDamaged);
  QMILL_REQUIRE(file->format_version() == kQmFormatVersion, "format version ",
                file->format_version(),
                " is unknown; this qmill reads version ", kQmFormatVersion);
  const auto& payload = *file->model();
  QMILL_REQUIRE(crc32_z(0, payload.data(), payload.size()) == file->checksum(),
                "the checksum is wrong: ", kDamaged);
  const auto* model = VerifiedRoot<qm::Model>(payload.data(), payload.size());
  QMILL_REQUIRE(model != nullptr, kDamaged);
  return Guarded([&]() -> absl::StatusOr<Graph> {
    QMILL_RETURN_IF_ERROR(LoadProviders(*model, registry, options));
    return Reader(*model, registry, std::ssize(bytes)).Read();
  });
}

absl::Status RegisterNative(Registry& registry) {
  return registry.Register(kNativeLibrary, [](Registrar& registrar) {
    registrar.Add(FormatDef{
        .name = "qm",
        .summary = "qmill's compiled models",
        .extension = ".qm",
        .read =
            [](const ModelFile& file, const ReadOptions& options,
               const Registry& known) {
              return ParseQm(file.bytes, known, options);
            },
        .write = [](const Graph& graph,
                    const WriteRequest& request) -> absl::Status {
          QMILL_ASSIGN_OR_RETURN(const std::string bytes, SerializeQm(graph));
          return WriteFile(request.path, bytes);
        },
        .identifier = qm::FileIdentifier()});
    return absl::OkStatus();
  });
}

}  // namespace qmill
