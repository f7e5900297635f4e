#include <algorithm>
#include <bit>
#include <map>
#include <set>
#include <unordered_map>

#include "layout.h"
#include "qm_generated.h"
#include "qmill/serializers/native/native.h"

namespace qmill {
namespace {

using flatbuffers::Offset;

template <typename Narrow, typename Wide>
bool FitsIn(const std::vector<Wide>& values) {
  return std::ranges::all_of(values, [](Wide value) {
    return static_cast<Wide>(static_cast<Narrow>(value)) == value;
  });
}

absl::string_view Zeros(int64_t count) {
  static constexpr char kZeros[kTensorSlack] = {};
  return {kZeros, static_cast<size_t>(count)};
}

absl::string_view PaddingAfter(absl::string_view bytes) {
  return Zeros(Padded(std::ssize(bytes)) - std::ssize(bytes));
}

Tensor PackNibbles(absl::string_view elements) {
  Tensor packed({ScalarType::kUint8, {(std::ssize(elements) + 1) / 2}});
  for (size_t i = 0; i < elements.size(); ++i) {
    packed.mutable_data<uint8_t>()[i / 2] |= (elements[i] & 0xF) << (i % 2 * 4);
  }
  return packed;
}

// Every offset is made in a statement of its own: the order in which arguments
// are evaluated would otherwise decide the bytes.
class Writer {
 public:
  explicit Writer(QmFile& file) : file_(file) {}

  flatbuffers::DetachedBuffer Write(absl::Span<const Graph> graphs) {
    std::vector<uint32_t> entries;
    for (const Graph& graph : graphs) entries.push_back(AddGraph(graph));
    std::vector<Offset<qm::Provider>> providers;
    for (const std::string& owner : owners_) {
      const auto name = Text(owner);
      const auto version = Text(*graphs[0].registry().VersionOf(owner));
      providers.push_back(qm::CreateProvider(out_, name, version));
    }
    // Else the file could end in padding, whose loss nothing would notice.
    out_.Align(8);
    out_.Finish(
        qm::CreateModelDirect(out_, &graphs_, &blobs_, &providers, &entries));
    return out_.Release();
  }

 private:
  Offset<flatbuffers::String> Text(absl::string_view text) {
    Offset<flatbuffers::String>& known = texts_[std::string(text)];
    if (known.IsNull()) known = out_.CreateString(text.data(), text.size());
    return known;
  }

  // An empty list is left out.
  template <typename Items, typename Convert>
  auto List(const Items& items, Convert convert) {
    std::vector<decltype(convert(*items.begin()))> converted;
    converted.reserve(items.size());
    for (const auto& item : items) converted.push_back(convert(item));
    using Result = decltype(out_.CreateVector(converted));
    return converted.empty() ? Result() : out_.CreateVector(converted);
  }

  auto Texts(const std::vector<std::string>& texts) {
    return List(texts, [&](const std::string& text) { return Text(text); });
  }

  // Entry points repeat their lists of scales and multipliers.
  template <typename Table, typename T>
  Offset<Table> Shared(const std::vector<T>& values) {
    // As bytes, since -0 is not 0.
    Offset<void>& known =
        (std::is_integral_v<T> ? int_lists_ : float_lists_)[std::string(
            reinterpret_cast<const char*>(values.data()),
            sizeof(T) * values.size())];
    if (known.IsNull()) known = Store(values).Union();
    return known.o;
  }

  auto Add(const Ints& values) { return Shared<qm::IntList>(values); }
  auto Add(const Floats& values) { return Shared<qm::FloatList>(values); }

  Offset<qm::IntList> Store(const Ints& values) {
    if (!FitsIn<int32_t>(values))
      return qm::CreateIntListDirect(out_, nullptr, &values);
    const std::vector<int32_t> narrow(values.begin(), values.end());
    return qm::CreateIntListDirect(out_, &narrow);
  }

  Offset<qm::FloatList> Store(const Floats& values) {
    if (!FitsIn<float>(values))
      return qm::CreateFloatListDirect(out_, nullptr, &values);
    const std::vector<float> narrow(values.begin(), values.end());
    return qm::CreateFloatListDirect(out_, &narrow);
  }

  Offset<qm::IntValue> Add(int64_t value) {
    return qm::CreateIntValue(out_, value);
  }

  Offset<qm::FloatValue> Add(double value) {
    return qm::CreateFloatValue(out_, std::bit_cast<uint64_t>(value));
  }

  Offset<qm::StringValue> Add(const std::string& value) {
    return qm::CreateStringValue(out_, Text(value));
  }

  Offset<qm::TensorValue> Add(const Tensor& tensor) {
    const absl::string_view bytes = tensor.bytes();
    const bool nibbles = tensor.scalar() == ScalarType::kInt4;
    const auto [blob, added] = blob_indices_.try_emplace(
        {bytes.data(), bytes.size(), nibbles}, blobs_.size());
    if (added)
      blob->second = AddBlob(nibbles ? PackNibbles(bytes) : tensor, nibbles);
    return qm::CreateTensorValue(out_, AddType(tensor.type()), blob->second);
  }

  uint32_t AddBlob(const Tensor& tensor, bool nibbles) {
    // Smaller ones are not worth their padding.
    constexpr size_t kLeastInData = 512;
    const absl::string_view bytes = tensor.bytes();
    const uint32_t checksum =
        ChecksumOf(PaddingAfter(bytes), ChecksumOf(bytes));
    auto& alike = contents_[{checksum, nibbles}];
    for (const auto& [other, index] : alike) {
      if (other.bytes() == bytes) return index;
    }
    alike.emplace_back(tensor, blobs_.size());
    if (bytes.size() < kLeastInData) {
      const auto stored =
          out_.CreateVector(tensor.data<uint8_t>(), bytes.size());
      blobs_.push_back(qm::CreateBlob(out_, stored, nibbles));
    } else {
      blobs_.push_back(
          qm::CreateBlob(out_, 0, nibbles, file_.size, bytes.size(), checksum));
      file_.data.push_back(tensor);
      file_.size += Padded(std::ssize(bytes));
    }
    return blobs_.size() - 1;
  }

  Offset<qm::TensorType> AddType(const TensorType& type) {
    const Quantization& q = type.quantization;
    const auto scalar = Text(NameOf(type.scalar));
    const auto shape = Add(type.shape);
    Offset<qm::FloatList> scales;
    Offset<qm::IntList> zero_points;
    if (!q.empty()) scales = Add(q.scales);
    if (q.zero_points != Ints(q.scales.size()))
      zero_points = Add(q.zero_points);
    return qm::CreateTensorType(out_, scalar, shape, scales, zero_points,
                                q.axis);
  }

  auto AddAttributes(const Attributes& attributes) {
    return List(attributes, [&](const auto& entry) {
      const auto name = Text(entry.first);
      return std::visit(
          [&](const auto& value) { return Named(name, Add(value)); },
          entry.second);
    });
  }

  template <typename Table>
  Offset<qm::Attribute> Named(Offset<flatbuffers::String> name,
                              Offset<Table> value) {
    return qm::CreateAttribute(out_, name, qm::ValueTraits<Table>::enum_value,
                               value.Union());
  }

  Offset<qm::Node> AddNode(const Node& node) {
    const NodeSpec& spec = node.spec();
    owners_.insert(node.op().owner());
    const auto graphs = List(
        spec.graphs, [&](const auto& nested) { return AddGraph(*nested); });
    const auto name = Text(spec.name);
    const auto op = Text(spec.op);
    const auto operands = List(spec.operands, [](const Node* x) {
      return static_cast<uint32_t>(x->index());
    });
    const auto attributes = AddAttributes(spec.attributes);
    const auto types =
        List(node.type().elements(), [&](const TensorType& type) {
          // A constant's scales are in its value.
          return AddType(node.Is(Structure::kConstant)
                             ? TensorType{type.scalar, type.shape}
                             : type);
        });
    const auto sources = Texts(spec.sources);
    const auto backend = Text(spec.backend);
    const auto annotations = AddAttributes(spec.annotations);
    return qm::CreateNode(out_, name, op, operands, attributes, types,
                          node.type().is_tuple(), graphs, sources, backend,
                          annotations);
  }

  uint32_t AddGraph(const Graph& graph) {
    const auto nodes =
        List(graph.nodes(), [&](const Node* node) { return AddNode(*node); });
    const auto names = Texts(graph.output_names());
    graphs_.push_back(
        qm::CreateGraph(out_, nodes, graph.result().index(), names));
    return graphs_.size() - 1;
  }

  QmFile& file_;
  flatbuffers::FlatBufferBuilder out_;
  std::vector<Offset<qm::Graph>> graphs_;
  std::vector<Offset<qm::Blob>> blobs_;
  std::map<std::tuple<const char*, size_t, bool>, uint32_t> blob_indices_;
  std::map<std::pair<uint32_t, bool>, std::vector<std::pair<Tensor, uint32_t>>>
      contents_;
  std::unordered_map<std::string, Offset<flatbuffers::String>> texts_;
  std::unordered_map<std::string, Offset<void>> int_lists_;
  std::unordered_map<std::string, Offset<void>> float_lists_;
  std::set<std::string> owners_;
};

flatbuffers::DetachedBuffer InEnvelope(
    const flatbuffers::DetachedBuffer& model) {
  flatbuffers::FlatBufferBuilder file(model.size() + 64);
  file.ForceVectorAlignment(model.size(), 1, 8);
  const auto bytes = file.CreateVector(model.data(), model.size());
  qm::FinishFileBuffer(
      file, qm::CreateFile(file, kQmFormatVersion,
                           crc32_z(0, model.data(), model.size()), bytes));
  return file.Release();
}

}  // namespace

absl::StatusOr<QmFile> QmFile::Of(absl::Span<const Graph> entries) {
  QMILL_REQUIRE(!entries.empty(), "the model has no graph");
  return Guarded([&]() -> absl::StatusOr<QmFile> {
    QmFile made;
    // In steps, each of which frees what the one before it took.
    flatbuffers::DetachedBuffer head = Writer(made).Write(entries);
    head = InEnvelope(head);
    made.head.resize(Padded(head.size()));
    std::copy_n(head.data(), head.size(), made.head.begin());
    made.size += std::ssize(made.head) + kTensorSlack;
    return made;
  });
}

bool QmFile::operator()(const ByteSink& sink) const {
  return sink(head) &&
         std::ranges::all_of(data,
                             [&](const Tensor& blob) {
                               return sink(blob.bytes()) &&
                                      sink(PaddingAfter(blob.bytes()));
                             }) &&
         sink(Zeros(kTensorSlack));
}

absl::StatusOr<std::string> QmFile::ToString() const {
  return Guarded([&]() -> absl::StatusOr<std::string> {
    std::string all;
    all.reserve(size);
    (*this)([&](absl::string_view part) {
      all.append(part.data(), part.size());
      return true;
    });
    return all;
  });
}

absl::StatusOr<std::string> SerializeQm(const Graph& graph) {
  QMILL_ASSIGN_OR_RETURN(const QmFile file, QmFile::Of({&graph, 1}));
  return file.ToString();
}

}  // namespace qmill
