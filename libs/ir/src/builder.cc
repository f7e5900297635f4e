#include "qmill/ir/builder.h"

#include <memory_resource>
#include <ranges>
#include <unordered_map>
#include <utility>

#include "qmill/ir/registry.h"
#include "qmill/ir/requantization.h"
#include "verifier.h"

namespace qmill {
namespace {

// Whole numbers may stand where the schema wants floats.
void WidenToSchema(const OpDef& op, Attributes& attributes) {
  for (auto& [name, value] : attributes) {
    const AttributeSpec* spec = op.FindAttribute(name);
    if (spec == nullptr) continue;
    const Attribute& kind = spec->default_value;
    if (const auto* number = std::get_if<int64_t>(&value);
        number != nullptr && std::holds_alternative<double>(kind)) {
      value = static_cast<double>(*number);
    } else if (const auto* list = std::get_if<Ints>(&value);
               list != nullptr && std::holds_alternative<Floats>(kind)) {
      value = Floats(list->begin(), list->end());
    }
  }
}

bool IsOnMeaning(const Attributes::value_type& note) {
  return note.first.starts_with(annotation::kMeaningPrefix);
}

}  // namespace

Attributes MeaningOf(const Node& node) {
  Attributes notes;
  for (const auto& note : node.spec().annotations) {
    if (IsOnMeaning(note)) notes.insert(note);
  }
  return notes;
}

// Abseil's hash tables would be left corrupt if memory ran out as they grew.
class GraphBuilder::Names {
 public:
  void Expect(size_t count) { is_used_.reserve(count); }

  void Reserve(const std::string& name) {
    is_used_.try_emplace(Key(name), false);
  }

  std::string Claim(const std::string& wish, const std::string& fallback) {
    if (!wish.empty() && !std::exchange(is_used_[Key(wish)], true)) return wish;
    const std::string& stem = wish.empty() ? fallback : wish;
    int64_t& suffix = suffixes_[stem];
    while (true) {
      std::string name = absl::StrCat(stem, "_", ++suffix);
      if (is_used_.try_emplace(Key(name), true).second) return name;
    }
  }

 private:
  using Key = std::pmr::string;

  // Freeing the names one by one would take longer than finding them.
  std::pmr::monotonic_buffer_resource memory_;
  // False for one that is only reserved.
  std::pmr::unordered_map<Key, bool> is_used_{&memory_};
  std::unordered_map<std::string, int64_t> suffixes_;
};

GraphBuilder::GraphBuilder(const Registry& registry)
    : graph_(registry), names_(std::make_unique<Names>()) {}

GraphBuilder::~GraphBuilder() {
  for (OldLabel& old : std::views::reverse(old_labels_)) {
    old.node->spec_.name = std::move(old.name);
    old.node->spec_.annotations = std::move(old.annotations);
  }
}

bool GraphBuilder::Borrow(const Node& node) {
  if (lender_ == nullptr) return false;
  graph_.Append(lender_->storage_[borrowed_++]);
  if (node.constant() != nullptr) constant_bytes_ += node.tensor().bytes();
  return true;
}

void GraphBuilder::StopBorrowing() {
  if (lender_ == nullptr) return;
  names_->Expect(2 * lender_->nodes().size());
  for (const Node* node : std::exchange(lender_, nullptr)->nodes()) {
    if (node->index() < size()) {
      names_->Claim(node->name(), node->spec_.op);
    } else {
      names_->Reserve(node->name());
    }
  }
}

void GraphBuilder::DropAttributes(const Node& node) {
  if (graph_.Owns(&node) && node.index() >= borrowed_)
    graph_.storage_[node.index()]->spec_.attributes.clear();
}

NodeSpec& GraphBuilder::SpecToLabel(const Node& node) {
  StopBorrowing();
  Node& own = *graph_.storage_[node.index()];
  if (node.index() < borrowed_)
    old_labels_.push_back({&own, node.name(), node.spec_.annotations});
  return own.spec_;
}

NodeOr GraphBuilder::Add(NodeSpec spec) {
  QMILL_REQUIRE(size() < kMaxBuiltNodes,
                "the graph has grown over the limit of ", kMaxBuiltNodes,
                " nodes");
  StopBorrowing();
  auto node = std::make_shared<Node>(Node());
  QMILL_ASSIGN_OR_RETURN(node->op_, registry().FindOp(spec.op));
  for (const Node* operand : spec.operands) {
    QMILL_REQUIRE(graph_.Owns(operand), spec.op,
                  ": an operand is not a node of this graph");
  }
  WidenToSchema(node->op(), spec.attributes);
  if (spec.sources.empty() && spec.op != "constant") spec.sources = sources_;
  node->spec_ = std::move(spec);

  absl::StatusOr<Type> type = CheckAndInfer(*node);
  if (type.ok()) {
    // Scales that inference gives must follow the operands through rewrites.
    Quantization& stated = node->spec_.quantization;
    if (!type->elements().empty() &&
        type->elements().front().quantization == stated) {
      stated = {};
    }
    type = ApplyQuantization(*node, *std::move(type));
  }
  if (!type.ok()) return InContext(type.status(), node->spec_.op);
  node->type_ = *std::move(type);
  node->spec_.name = names_->Claim(node->spec_.name, node->spec_.op);
  if (node->constant() != nullptr) constant_bytes_ += node->tensor().bytes();
  return graph_.Append(std::move(node));
}

NodeOr GraphBuilder::AddTyped(NodeSpec spec, const Type& type) {
  const bool inherits_scales =
      spec.op == "region" || spec.op == "tuple_get_item";
  if (spec.op == "placeholder") {
    spec.type = type;
  } else if (!type.is_tuple() && !inherits_scales) {
    spec.quantization = type.elements().front().quantization;
  }
  QMILL_ASSIGN_OR_RETURN(const Node* node, Add(std::move(spec)));
  QMILL_REQUIRE(node->type() == type, node->Describe(), " is said to be ",
                ToString(type), ", but is ", ToString(node->type()));
  return node;
}

NodeOr GraphBuilder::Op(std::string op, std::initializer_list<NodeOr> operands,
                        Attributes attributes, Quantization quantization) {
  NodeSpec spec{.op = std::move(op),
                .attributes = std::move(attributes),
                .quantization = std::move(quantization)};
  for (const NodeOr& operand : operands) {
    if (!operand.ok()) return operand;
    spec.operands.push_back(*operand);
  }
  return Add(std::move(spec));
}

NodeOr GraphBuilder::Copy(const Node& node, std::vector<const Node*> operands) {
  NodeSpec spec = node.spec();
  spec.operands = std::move(operands);
  return Add(std::move(spec));
}

NodeOr GraphBuilder::Placeholder(std::string name, Type type) {
  return Add(
      {.op = "placeholder", .type = std::move(type), .name = std::move(name)});
}

NodeOr GraphBuilder::Constant(Tensor value) {
  return Op("constant", {}, {{"value", std::move(value)}});
}

NodeOr GraphBuilder::Tuple(std::vector<const Node*> elements) {
  return Add({.op = "tuple", .operands = std::move(elements)});
}

NodeOr GraphBuilder::TupleGetItem(const NodeOr& tuple, int64_t index) {
  return Op("tuple_get_item", {tuple}, {{"index", index}});
}

absl::StatusOr<std::vector<const Node*>> GraphBuilder::TupleItems(
    const NodeOr& tuple) {
  QMILL_ASSIGN_OR_RETURN(const Node* item, TupleGetItem(tuple, 0));
  std::vector<const Node*> items = {item};
  while (items.size() < (*tuple)->type().elements().size()) {
    QMILL_ASSIGN_OR_RETURN(item, TupleGetItem(tuple, std::ssize(items)));
    items.push_back(item);
  }
  return items;
}

NodeOr GraphBuilder::Region(Graph body, std::vector<const Node*> operands,
                            std::string backend) {
  return Add({.op = "region",
              .operands = std::move(operands),
              .graphs = {std::make_shared<const Graph>(std::move(body))},
              .backend = std::move(backend)});
}

NodeOr GraphBuilder::Quantize(const NodeOr& x, ScalarType to,
                              Quantization quantization,
                              const QuantizeOptions& options) {
  Attributes attributes = {{"to", std::string(NameOf(to))}};
  if (options.bits != 0) attributes["bits"] = options.bits;
  if (options.ties == Ties::kAwayFromZero) attributes["ties"] = "away";
  NodeOr node =
      Op("quantize", {x}, std::move(attributes), std::move(quantization));
  if (node.ok()) graph_.SetBackend(**node, options.backend);
  return node;
}

NodeOr GraphBuilder::Dequantize(const NodeOr& x, ScalarType to,
                                std::string backend) {
  NodeOr node = Op("dequantize", {x}, {{"to", std::string(NameOf(to))}});
  if (node.ok()) graph_.SetBackend(**node, std::move(backend));
  return node;
}

NodeOr GraphBuilder::Requantize(const NodeOr& x,
                                const Requantization& requantization) {
  if (!x.ok()) return x;
  QMILL_REQUIRE(*x != nullptr, "requantize: the operand is null");
  NodeSpec spec{.op = IsNarrow((*x)->scalar()) ? "rescale" : "requantize",
                .operands = {*x}};
  requantization.AttachTo(spec);
  return Add(std::move(spec));
}

NodeOr GraphBuilder::Cast(const NodeOr& x, ScalarType to) {
  return Op("cast", {x}, {{"to", std::string(NameOf(to))}});
}

NodeOr GraphBuilder::Reshape(const NodeOr& x, Shape shape) {
  return Op("reshape", {x}, {{"shape", std::move(shape)}});
}

NodeOr GraphBuilder::Transpose(const NodeOr& x, Ints permutation) {
  return Op("transpose", {x}, {{"permutation", std::move(permutation)}});
}

void GraphBuilder::SetSources(std::vector<std::string> sources) {
  sources_ = std::move(sources);
}

void GraphBuilder::ReserveName(const std::string& name) {
  names_->Reserve(name);
}

void GraphBuilder::Label(const Node& node, const std::string& name,
                         Attributes annotations) {
  if (!graph_.Owns(&node)) return;
  NodeSpec& spec = SpecToLabel(node);
  if (name != spec.name) spec.name = names_->Claim(name, spec.op);
  std::erase_if(annotations, IsOnMeaning);
  annotations.merge(MeaningOf(node));
  spec.annotations = std::move(annotations);
}

void GraphBuilder::TakeOver(const Node& node, const Node& replaced) {
  if (!graph_.Owns(&node) || !graph_.Owns(&replaced)) return;
  NodeSpec& heir = SpecToLabel(node);
  NodeSpec& old = SpecToLabel(replaced);
  std::swap(heir.name, old.name);
  for (const auto& note : old.annotations) {
    if (IsOnMeaning(note)) continue;
    heir.annotations.insert_or_assign(note.first, note.second);
  }
}

absl::StatusOr<Graph> GraphBuilder::Finish(
    const NodeOr& result, std::vector<std::string> output_names) {
  if (!result.ok()) return result.status();
  QMILL_REQUIRE(graph_.Owns(*result), "the result is not a node of this graph");
  const size_t outputs = (*result)->type().elements().size();
  QMILL_REQUIRE(output_names.empty() || output_names.size() == outputs,
                "the graph has ", outputs, " outputs, but ",
                output_names.size(), " names for them");
  graph_.result_ = *result;
  graph_.output_names_ = std::move(output_names);
  names_ = std::make_unique<Names>();
  constant_bytes_ = 0;
  old_labels_.clear();
  return std::exchange(graph_, Graph(registry()));
}

}  // namespace qmill
