// Exporters compute positions and masks in many ways, so none is recognized.
// The model is imported for a whole cache's worth of tokens, and again for its
// last few. What was folded into constants in the first is a table of what the
// second has, with a row for each position.

#include "decoder.h"

#include <algorithm>
#include <string_view>

#include "qmill/ir/model_notes.h"
#include "qmill/ir/rewriter.h"
#include "source_node.h"

namespace qmill::onnx_import {
namespace {

constexpr int64_t kCacheAxis = 2;
constexpr int64_t kDefaultCapacity = 512;
constexpr int64_t kDefaultPrefill = 64;
constexpr int64_t kMostCapacity = 8192;
constexpr char kPosition[] = "cache_length";

// The inputs of Hugging Face's decoders that follow from the caches' length.
bool IsMask(const InputRecord& input) {
  return input.name.ends_with("attention_mask") &&
         !input.name.starts_with("encoder");
}
bool IsPositions(const InputRecord& input) {
  return input.name == "position_ids" || input.name == "cache_position";
}

struct Decoder {
  std::map<std::string, std::string> caches;
  const InputRecord* tokens = nullptr;
  // Symbols.
  std::string sequence;
  std::string past;
  std::string total;
};

// It has no caches if the model is no decoder.
absl::StatusOr<Decoder> Survey(const SourceModel& model,
                               const ReadOptions& options) {
  std::vector<std::string> names;
  names.reserve(model.inputs.size());
  for (const InputRecord& input : model.inputs) names.push_back(input.name);
  QMILL_ASSIGN_OR_RETURN(
      const auto pairs, PairStates(options.states, names, model.graph.outputs));
  Decoder decoder;
  for (const InputRecord& input : model.inputs) {
    const size_t rank = input.shape ? input.shape->size() : 0;
    if (pairs.contains(input.name)) {
      if (rank != 4 || (*input.shape)[kCacheAxis] >= 0 ||
          (*input.shape)[3] < 0 || options.shapes.contains(input.name))
        continue;
      decoder.caches[input.name] = pairs.at(input.name);
      if (decoder.past.empty()) decoder.past = input.symbols[kCacheAxis];
    } else if (IsMask(input) && rank == 2) {
      decoder.total = input.symbols[1];
    } else if (!IsPositions(input) && rank >= 2 && decoder.tokens == nullptr) {
      decoder.tokens = &input;
      decoder.sequence =
          input.symbols[1].empty() ? kUnnamedSequence : input.symbols[1];
    }
  }
  QMILL_REQUIRE(decoder.caches.empty() || decoder.tokens != nullptr,
                "a model with caches needs an input with a sequence on axis 1");
  return decoder;
}

absl::StatusOr<Graph> ImportAt(const SourceModel& model, const Decoder& decoder,
                               ReadOptions options, int64_t count,
                               const GraphImporter& import) {
  const int64_t past = options.capacity - count;
  KnownInputs known;
  for (const InputRecord& input : model.inputs) {
    if (!input.shape || input.shape->empty()) continue;
    Shape shape = *input.shape;
    shape[0] = 1;
    if (decoder.caches.contains(input.name)) {
      shape[kCacheAxis] = past;
    } else if (&input == decoder.tokens) {
      shape[1] = count;
    } else if (IsMask(input) && shape.size() == 2) {
      known[input.name] = Ints(shape[1] = options.capacity, 1);
    } else if (IsPositions(input)) {
      shape.back() = count;
      known[input.name] = Sequence(past, options.capacity);
    } else {
      continue;
    }
    options.shapes[input.name] = std::move(shape);
  }
  if (!options.outputs.empty()) {
    for (const auto& [input, output] : decoder.caches) {
      if (std::ranges::count(options.outputs, output) == 0)
        options.outputs.push_back(output);
    }
  }
  absl::StatusOr<Graph> graph = import(options, known);
  if (graph.ok()) return graph;
  return InContext(graph.status(), "with caches of ", options.capacity,
                   " positions (see --dim ", decoder.past, "=N)");
}

size_t HashOf(const Tensor& tensor) {
  return std::hash<std::string_view>()(
      {tensor.data<char>(), tensor.bytes().size()});
}

// An operand of the import for a whole cache. One that cannot be a table is not
// held, as it may be large.
struct Operand {
  size_t hash;
  std::optional<Tensor> table;
};

std::map<std::string, Operand> ConstantsOf(const Graph& whole,
                                           int64_t capacity) {
  const std::vector<std::string> keys = KeysOfNodes(whole);
  std::map<std::string, Operand> constants;
  // Each layer may have its own copy of a mask.
  std::map<std::pair<size_t, Shape>, Tensor> tables;
  for (const Node* node : whole.nodes()) {
    for (size_t i = 0; i < node->operands().size(); ++i) {
      const Tensor* value = node->operand(i).constant();
      if (value == nullptr) continue;
      Operand& operand =
          constants[absl::StrCat(keys[node->index()], i)] = {HashOf(*value)};
      if (std::ranges::count(value->shape(), capacity) == 0) continue;
      const Tensor& first =
          tables.try_emplace({operand.hash, value->shape()}, *value)
              .first->second;
      operand.table = first == *value ? first : *value;
    }
  }
  return constants;
}

// Makes the import for the last positions one for any.
class Generalizer {
 public:
  Generalizer(const Decoder& decoder, std::map<std::string, Operand> whole,
              const Graph& last, int64_t count, int64_t capacity)
      : decoder_(decoder),
        whole_(std::move(whole)),
        keys_(KeysOfNodes(last)),
        count_(count),
        capacity_(capacity) {}

  NodeOr Build(const Node& node, Values operands, GraphBuilder& builder) {
    if (node.Is(Structure::kPlaceholder)) return Input(node, builder);
    if (positions_ == nullptr) QMILL_RETURN_IF_ERROR(AddPositions(builder));
    for (size_t i = 0; i < operands.size(); ++i) {
      const Node& operand = node.operand(i);
      if (decoder_.caches.contains(operand.name()))
        return Append(node, operands, builder);
      if (operand.constant() == nullptr) continue;
      QMILL_ASSIGN_OR_RETURN(operands[i],
                             AtAnyPosition(absl::StrCat(keys_[node.index()], i),
                                           *operands[i], builder));
    }
    return builder.Copy(node, std::move(operands));
  }

  absl::Status AddOutputs(NamedNodes& outputs, GraphBuilder& builder) const {
    QMILL_REQUIRE(positions_ != nullptr, "the model computes nothing");
    outputs.emplace_back(absl::StrCat(kPosition, "_next"), next_position_);
    builder.Label(*next_position_, outputs.back().first, {});
    return absl::OkStatus();
  }

 private:
  NodeOr Input(const Node& node, GraphBuilder& builder) const {
    const InputRecord record{node.name(), node.scalar()};
    if (IsPositions(record) || (IsMask(record) && node.tensor().rank() == 2))
      return nullptr;
    NodeSpec spec = node.spec();
    if (decoder_.caches.contains(node.name())) {
      TensorType type = node.tensor();
      type.shape[kCacheAxis] = capacity_;
      spec.type = std::move(type);
    }
    return builder.Add(std::move(spec));
  }

  absl::Status AddPositions(GraphBuilder& builder) {
    const TensorType one{ScalarType::kInt32, {1}};
    builder.SetSources({kPosition});
    const NodeOr first = builder.Add(
        {.op = "placeholder",
         .type = one,
         .name = kPosition,
         .annotations = {{annotation::kState, absl::StrCat(kPosition, "_next")},
                         {annotation::kCapacity, capacity_}}});
    QMILL_ASSIGN_OR_RETURN(
        positions_, builder.Op("positions", {first},
                               {{"count", count_}, {"capacity", capacity_}}));
    QMILL_ASSIGN_OR_RETURN(
        next_position_,
        builder.Op("add",
                   {first, builder.Constant(Tensor::FromInts(one, {count_}))}));
    return absl::OkStatus();
  }

  NodeOr Append(const Node& node, const Values& operands,
                GraphBuilder& builder) const {
    QMILL_REQUIRE(
        node.Is("concat") && node.Int("axis") == kCacheAxis &&
            operands.size() == 2 &&
            decoder_.caches.contains(node.operand(0).name()),
        "a cache may only be joined with the new positions, along axis 2");
    return builder.Add({.op = "write_at",
                        .operands = {operands[0], operands[1], positions_},
                        .attributes = {{"axis", kCacheAxis}},
                        .name = node.name()});
  }

  NodeOr AtAnyPosition(const std::string& key, const Node& constant,
                       GraphBuilder& builder) {
    const Tensor& value = *constant.constant();
    const auto found = whole_.find(key);
    if (found == whole_.end() || found->second.hash == HashOf(value))
      return &constant;
    constexpr char kUntabulated[] =
        "it depends on the caches' length in a way that is not supported";
    const std::optional<Tensor>& table = found->second.table;
    QMILL_REQUIRE(table && table->shape().size() == value.shape().size(),
                  kUntabulated);
    const int64_t axis =
        std::ranges::mismatch(table->shape(), value.shape()).in1 -
        table->shape().begin();
    QMILL_REQUIRE(axis < table->type().rank(), kUntabulated);
    const Node*& rows = rows_[{table->data(), axis}];
    if (rows == nullptr) {
      QMILL_ASSIGN_OR_RETURN(
          rows, builder.Op("gather", {builder.Constant(*table), positions_},
                           {{"axis", axis}}));
    }
    SourceNode on(0, {}, {}, builder);
    QMILL_ASSIGN_OR_RETURN(
        const Node* last,
        on.Slice(&rows->operand(0), axis, capacity_ - count_, count_));
    QMILL_REQUIRE(last->constant() != nullptr && *last->constant() == value,
                  kUntabulated);
    return rows;
  }

  const Decoder& decoder_;
  const std::map<std::string, Operand> whole_;
  const std::vector<std::string> keys_;
  const int64_t count_;
  const int64_t capacity_;
  const Node* positions_ = nullptr;
  const Node* next_position_ = nullptr;
  std::map<std::pair<const std::byte*, int64_t>, const Node*> rows_;
};

}  // namespace

absl::Status CompleteForDecoder(const ModelFile& file, ReadOptions& options) {
  if (options.states.empty() || options.capacity > 0) return absl::OkStatus();
  QMILL_ASSIGN_OR_RETURN(const SourceModel model, ParseModel(file, options));
  QMILL_ASSIGN_OR_RETURN(const Decoder decoder, Survey(model, options));
  if (decoder.caches.empty()) return absl::OkStatus();
  options.capacity = kDefaultCapacity;
  for (const std::string& name : {decoder.total, decoder.past}) {
    if (!options.dims.contains(name)) continue;
    QMILL_REQUIRE(options.dims[name].size() == 1, "'", name,
                  "' is the capacity of the caches, which has one size");
    options.capacity = options.dims[name][0];
  }
  QMILL_REQUIRE(options.capacity >= 2 && options.capacity <= kMostCapacity,
                "the caches must hold from 2 to ", kMostCapacity, " positions");
  if (!decoder.past.empty()) options.dims[decoder.past] = {options.capacity};
  Ints& lengths = options.dims[decoder.sequence];
  if (lengths.empty())
    lengths = {std::min(kDefaultPrefill, options.capacity / 2)};
  lengths.push_back(1);
  QMILL_REQUIRE(std::ranges::max(lengths) < options.capacity, "'",
                decoder.sequence,
                "' must be shorter than the caches, which hold ",
                options.capacity, "; see --dim ", decoder.past, "=N");
  return absl::OkStatus();
}

absl::StatusOr<Graph> ImportDecoder(const SourceModel& model,
                                    const ReadOptions& options,
                                    const GraphImporter& import) {
  QMILL_ASSIGN_OR_RETURN(const Decoder decoder, Survey(model, options));
  QMILL_REQUIRE(
      !decoder.caches.empty() && options.dims.contains(decoder.sequence),
      "the model has no caches");
  const int64_t count = options.dims.at(decoder.sequence)[0];
  std::map<std::string, Operand> constants;
  {
    ReadOptions quiet = options;
    quiet.warn = ReadOptions().warn;
    QMILL_ASSIGN_OR_RETURN(
        const Graph whole,
        ImportAt(model, decoder, quiet, options.capacity, import));
    constants = ConstantsOf(whole, options.capacity);
  }
  QMILL_ASSIGN_OR_RETURN(const Graph last,
                         ImportAt(model, decoder, options, count, import));
  Generalizer generalizer(decoder, std::move(constants), last, count,
                          options.capacity);
  return Rebuild(last,
                 {std::bind_front(&Generalizer::Build, &generalizer),
                  std::bind_front(&Generalizer::AddOutputs, &generalizer)});
}

}  // namespace qmill::onnx_import
