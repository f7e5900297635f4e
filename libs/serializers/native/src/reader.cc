#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/flatbuffer_limits.h"
#include "layout.h"
#include "qm_generated.h"
#include "qmill/ir/builder.h"
#include "qmill/ir/file.h"
#include "qmill/ir/model_notes.h"
#include "qmill/serializers/native/native.h"
#include "qmill/serializers/native/version.h"

namespace qmill {
namespace {

constexpr char kDamaged[] =
    "the file is truncated or damaged; compile the model again";

absl::StatusOr<Tensor> UnpackNibbles(absl::string_view bytes, TensorType type) {
  QMILL_REQUIRE(type.scalar == ScalarType::kInt4 &&
                    (type.elements() + 1) / 2 == std::ssize(bytes),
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
  Reader(const qm::Model& model, const Registry& registry, int64_t file_bytes,
         Tensor data)
      : model_(model),
        data_(std::move(data)),
        registry_(registry),
        file_bytes_(file_bytes),
        blobs_(model.blobs()->size()) {}

  absl::StatusOr<std::vector<Graph>> Read() {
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
    Ints indices = Copy<Ints>(model_.entries());
    if (indices.empty()) indices = {std::ssize(graphs_) - 1};
    std::vector<Graph> entries;
    for (const int64_t index : indices) {
      QMILL_REQUIRE(index < std::ssize(graphs_) &&
                        graphs_[index].graph != nullptr &&
                        std::ssize(entries) < kMaxEntryPoints,
                    "an entry point is not defined");
      entries.push_back(
          std::move(*std::exchange(graphs_[index].graph, nullptr)));
    }
    return entries;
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
    if (!blob || blob->type().bytes() != type.bytes()) {
      QMILL_ASSIGN_OR_RETURN(
          blob, ReadBlob(*model_.blobs()->Get(stored.blob()), type));
      // So that each use need not copy its scales.
      blob = blob->View({ScalarType::kUint8, {type.bytes()}});
    }
    return blob->View(std::move(type));
  }

  absl::StatusOr<Tensor> ReadBlob(const qm::Blob& blob, TensorType type) {
    const auto* inside = blob.bytes();
    const absl::string_view bytes =
        inside != nullptr
            ? absl::string_view(reinterpret_cast<const char*>(inside->data()),
                                inside->size())
            : data_.bytes().substr(blob.offset(), blob.size());
    if (inside == nullptr && !blob.nibbles() &&
        std::ssize(bytes) == type.bytes())
      return data_.View(std::move(type), blob.offset());
    copied_bytes_ += std::ssize(bytes);
    QMILL_RETURN_IF_ERROR(CheckCopies());
    return blob.nibbles() ? UnpackNibbles(bytes, std::move(type))
                          : Tensor::FromBytes(std::move(type), bytes);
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
  Tensor data_;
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

bool IsZero(absl::string_view bytes) {
  return bytes.find_first_not_of('\0') == absl::string_view::npos;
}

// The data of a file whose flatbuffer ends at `head`, with each byte checked.
absl::StatusOr<Tensor> DataOf(const qm::Model& model, const Tensor& file,
                              int64_t head) {
  const int64_t start = Padded(head);
  const int64_t size = file.size() - start - kTensorSlack;
  QMILL_REQUIRE(size >= 0 && IsZero(file.bytes().substr(head, start - head)) &&
                    IsZero(file.bytes().substr(start + size)),
                kDamaged);
  Tensor data = file.View({ScalarType::kUint8, {size}}, start);
  int64_t next = 0;
  for (const qm::Blob* blob : *model.blobs()) {
    if (blob->bytes() != nullptr) continue;
    QMILL_REQUIRE(std::cmp_equal(blob->offset(), next) &&
                      std::cmp_less_equal(blob->size(), size) &&
                      Padded(blob->size()) <= size - next,
                  kDamaged);
    const Tensor part =
        data.View({ScalarType::kUint8, {Padded(blob->size())}}, next);
    QMILL_REQUIRE(ChecksumOf(part.bytes()) == blob->checksum(),
                  "the checksum is wrong: ", kDamaged);
    part.Evict();
    next += part.size();
  }
  QMILL_REQUIRE(next == size, kDamaged);
  return data;
}

absl::StatusOr<Graph> ParseOneEntry(const Tensor& file,
                                    const Registry& registry,
                                    const ReadOptions& options) {
  QMILL_ASSIGN_OR_RETURN(std::vector<Graph> entries,
                         ParseQmEntries(file, registry, options));
  QMILL_RETURN_IF_ERROR(SelectEntries(options, entries));
  return std::move(entries[0]);
}

}  // namespace

absl::StatusOr<std::vector<Graph>> ParseQmEntries(const Tensor& bytes,
                                                  const Registry& registry,
                                                  const ReadOptions& options) {
  const auto* start = bytes.data<uint8_t>();
  QMILL_REQUIRE(bytes.size() >= 8 && qm::FileBufferHasIdentifier(start),
                "this is not a .qm file");
  const auto* file =
      VerifiedRoot<qm::File>(start, std::min(bytes.size(), kMaxFileBytes - 1));
  QMILL_REQUIRE(file != nullptr, kDamaged);
  const uint32_t version = file->format_version();
  QMILL_REQUIRE(version >= 1 && version <= kQmFormatVersion, "format version ",
                version, " is unknown; this qmill reads up to version ",
                kQmFormatVersion);
  const auto& payload = *file->model();
  QMILL_REQUIRE(crc32_z(0, payload.data(), payload.size()) == file->checksum(),
                "the checksum is wrong: ", kDamaged);
  const auto* model = VerifiedRoot<qm::Model>(payload.data(), payload.size());
  QMILL_REQUIRE(model != nullptr, kDamaged);
  return Guarded([&]() -> absl::StatusOr<std::vector<Graph>> {
    Tensor data;
    if (version == 1) {
      QMILL_REQUIRE(std::none_of(model->blobs()->begin(), model->blobs()->end(),
                                 [](const qm::Blob* blob) {
                                   return blob->bytes() == nullptr;
                                 }),
                    kDamaged);
    } else {
      QMILL_ASSIGN_OR_RETURN(
          data, DataOf(*model, bytes, payload.data() + payload.size() - start));
    }
    QMILL_RETURN_IF_ERROR(LoadProviders(*model, registry, options));
    QMILL_ASSIGN_OR_RETURN(
        auto entries,
        Reader(*model, registry, bytes.size(), std::move(data)).Read());
    bytes.Evict();
    return entries;
  });
}

absl::Status SelectEntries(const ReadOptions& options,
                           std::vector<Graph>& entries) {
  const std::vector<std::string> signatures =
      absl::StrSplit(options.signature, ',', absl::SkipEmpty());
  const bool is_alone = entries.size() == 1;
  std::vector<std::string> names(entries.size());
  std::ranges::transform(entries, names.begin(), EntryNameOf);
  std::erase_if(entries, [&](const Graph& entry) {
    const ModelNotes notes = NotesOf(entry);
    const auto differs = [&](const auto& dim) {
      const auto own = notes.dims.find(dim.first);
      return own != notes.dims.end() &&
             std::ranges::none_of(dim.second, [&](int64_t size) {
               return absl::StrCat(size) == own->second;
             });
    };
    return std::ranges::any_of(options.dims, differs) ||
           (!is_alone && !signatures.empty() &&
            std::ranges::count(signatures, notes.signature) == 0);
  });
  QMILL_REQUIRE(!entries.empty(), "it has no such entry point, only: ",
                absl::StrJoin(names, "; "));
  return absl::OkStatus();
}

absl::StatusOr<Graph> ParseQm(absl::string_view bytes, const Registry& registry,
                              const ReadOptions& options) {
  return Guarded(
      [&] { return ParseOneEntry(TensorOfBytes(bytes), registry, options); });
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
              return ParseOneEntry(
                  file.shared ? *file.shared : TensorOfBytes(file.bytes), known,
                  options);
            },
        .write = [](const Graph& graph,
                    const WriteRequest& request) -> absl::Status {
          QMILL_ASSIGN_OR_RETURN(const QmFile file, QmFile::Of({&graph, 1}));
          return WriteFileInParts(request.path, std::cref(file));
        },
        .identifier = qm::FileIdentifier(),
        .shares_bytes = true});
    return absl::OkStatus();
  });
}

}  // namespace qmill
