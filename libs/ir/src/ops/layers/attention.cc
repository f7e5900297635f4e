#include <algorithm>
#include <array>
#include <numeric>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "capped_product.h"
#include "ops/pieces.h"
#include "stand_in.h"

namespace qmill {
namespace {

// A mask value that leaves a score no weight, and that no score changes when it
// is added.
constexpr float kExcluded = -1e9F;

// q is [..., heads, queries, size], k is [..., key heads, keys, size], and v is
// like k but for its last axis.
struct Attention {
  explicit Attention(const Node& node)
      : q(node.operand(0).shape()),
        k(node.operand(1).shape()),
        masks(absl::MakeSpan(node.operands()).subspan(3)),
        scale(node.Float("scale")),
        soft_cap(node.Float("soft_cap")),
        causal(node.Int("causal") != 0),
        past_keys(node.Int("past_keys")),
        guarded(node.Int("guarded") != 0) {}

  int64_t queries() const { return q.end()[-2]; }
  int64_t keys() const { return k.end()[-2]; }
  // The query heads that share a head of keys and values.
  int64_t group() const { return q.size() < 3 ? 1 : q.end()[-3] / k.end()[-3]; }
  Shape scores() const {
    Shape shape = q;
    shape.back() = keys();
    return shape;
  }
  bool Hides(int64_t query, int64_t key) const {
    return causal && key > query + past_keys;
  }

  const Shape& q;
  const Shape& k;
  absl::Span<const Node* const> masks;
  double scale;
  double soft_cap;
  bool causal;
  int64_t past_keys;
  // Whether a query that sees no key gives zeros, and not NaN.
  bool guarded;
};

// An integer node has the attributes of each inner piece, under the name of its
// role and a dot. So has any node their annotations, names and sources, for
// reports and overrides to go by.
constexpr char kScores[] = "scores.";
constexpr char kMasked[] = "masked.";
constexpr char kWeights[] = "weights.";
constexpr char kMixed[] = "mixed.";

Attributes Under(absl::string_view role, const Attributes& all) {
  Attributes own;
  for (const auto& [key, value] : all) {
    if (absl::StartsWith(key, role)) own[key.substr(role.size())] = value;
  }
  return own;
}

// The notes are on what the node is made of, so they must not outlive it.
std::string NotesOn(absl::string_view role) {
  return absl::StrCat(annotation::kMeaningPrefix, role);
}

void Remember(const std::string& role, const Node& piece, NodeSpec& whole) {
  const std::string notes = NotesOn(role);
  whole.annotations[notes + "sources"] = absl::StrJoin(piece.sources(), "\n");
  if (role == kMixed) return;
  whole.annotations[notes + "name"] = piece.name();
  for (const auto& [key, value] : piece.spec().annotations) {
    whole.annotations[notes + key] = value;
  }
  if (IsFloat(piece.scalar())) return;
  for (const auto& [key, value] : piece.spec().attributes) {
    whole.attributes[role + key] = value;
  }
  if (piece.Has("to")) {
    whole.attributes[role + "scale"] = piece.tensor().quantization.scale();
  }
}

// `spec` as the piece in that role. An empty role adds it as it is.
NodeOr Recalled(absl::string_view role, const Node& whole, NodeSpec spec,
                std::initializer_list<NodeOr> operands, GraphBuilder& builder) {
  for (const NodeOr& operand : operands) {
    QMILL_ASSIGN_OR_RETURN(spec.operands.emplace_back(), operand);
  }
  if (role.empty()) return builder.Add(std::move(spec));
  spec.annotations = Under(NotesOn(role), whole.spec().annotations);
  const auto take = [&](const char* key) {
    const auto note = spec.annotations.extract(key);
    const auto* text =
        note ? std::get_if<std::string>(&note.mapped()) : nullptr;
    return text != nullptr ? *text : "";
  };
  spec.name = take("name");
  spec.sources = absl::StrSplit(take("sources"), '\n', absl::SkipEmpty());
  spec.attributes.merge(Under(role, whole.spec().attributes));
  if (spec.attributes.erase("scale") > 0) {
    spec.quantization = Quantization::PerTensor(
        whole.Float(absl::StrCat(role, "scale")),
        whole.Int(absl::StrCat(role, "output_zero_point")));
  }
  return builder.Add(std::move(spec));
}

Ints SwapLastTwo(int64_t rank) {
  Ints permutation(rank);
  std::iota(permutation.begin(), permutation.end(), 0);
  std::swap(permutation[rank - 2], permutation[rank - 1]);
  return permutation;
}

// Gives each query head its own copy of the keys or values of its group.
NodeOr RepeatHeads(const Pieces& p, const Node& x, int64_t group) {
  if (group == 1) return &x;
  Shape shape = x.shape();
  shape.insert(shape.end() - 2, 1);
  const NodeOr apart = p.Reshape(&x, shape);
  shape.end()[-3] = group;
  Shape joined = x.shape();
  joined.end()[-3] *= group;
  return p.Reshape(p("broadcast", {apart}, {{"shape", shape}}), joined);
}

NodeOr CausalMask(const Attention& attention, GraphBuilder& builder) {
  const int64_t keys = attention.keys();
  QMILL_REQUIRE(CappedProduct(attention.queries(), keys) <= kMaxConstantGrowth,
                "a causal mask is over the limit of ", kMaxConstantGrowth,
                " elements");
  Tensor mask({.shape = {attention.queries(), keys}});
  for (int64_t i = 0; i < mask.size(); ++i) {
    if (attention.Hides(i / keys, i % keys))
      mask.mutable_data<float>()[i] = -HUGE_VALF;
  }
  return builder.Constant(std::move(mask));
}

NodeOr DecomposeAttention(const Node& node, GraphBuilder& builder) {
  const Attention attention(node);
  const Pieces p(builder);
  const auto piece = [&](absl::string_view role, NodeSpec spec,
                         std::initializer_list<NodeOr> operands) {
    return Recalled(role, node, std::move(spec), operands, builder);
  };
  const int64_t rank = std::ssize(attention.q);
  NodeOr q = &node.operand(0);
  if (node.Has("scale")) q = p("mul", {q, attention.scale});
  NodeOr scores =
      piece(kScores, {"matmul"},
            {q, p.Transpose(RepeatHeads(p, node.operand(1), attention.group()),
                            SwapLastTwo(rank))});
  if (const double cap = attention.soft_cap; cap > 0) {
    scores = p("mul", {p("tanh", {p("div", {scores, cap})}), cap});
  }
  size_t masks_left = attention.masks.size() + (attention.causal ? 1 : 0);
  const auto add_mask = [&](const NodeOr& mask) {
    scores = piece(--masks_left == 0 ? kMasked : "", {"add"}, {scores, mask});
  };
  for (const Node* mask : attention.masks) {
    add_mask(mask->scalar() == ScalarType::kBool
                 ? p("where", {mask, 0.0, -HUGE_VAL})
                 : mask);
  }
  if (attention.causal) add_mask(CausalMask(attention, builder));
  NodeOr weights =
      piece(kWeights, {.op = "softmax", .attributes = {{"axis", rank - 1}}},
            {scores});
  if (attention.guarded && !attention.masks.empty()) {
    weights = p("where", {p("equal", {weights, weights}), weights, 0.0});
  }

  // The last product has the node's own zero points and output stage.
  NodeSpec mix{.op = "matmul", .quantization = node.spec().quantization};
  QMILL_ASSIGN_OR_RETURN(const OpDef* matmul,
                         builder.registry().FindOp("matmul"));
  for (const auto& [key, value] : node.spec().attributes) {
    if (matmul->FindAttribute(key) != nullptr) mix.attributes[key] = value;
  }
  return piece(kMixed, std::move(mix),
               {weights, RepeatHeads(p, node.operand(2), attention.group())});
}

absl::StatusOr<Type> InferAttention(const Node& node) {
  const Attention attention(node);
  const ScalarType scalar = node.operand(0).scalar();
  const Shape& q = attention.q;
  Shape v = node.operand(2).shape();
  bool fits = q.size() >= 2 && attention.k.size() == q.size() &&
              v.size() == q.size() && Product(attention.k) > 0;
  if (fits) {
    Shape result = q;
    result.back() = std::exchange(v.back(), q.back());
    fits = v == attention.k;
    if (v.size() > 2) v.end()[-3] *= attention.group();
    v.end()[-2] = attention.queries();
    fits = fits && v == q && attention.group() > 0;
    v = std::move(result);
  }
  QMILL_REQUIRE(fits && node.operand(1).scalar() == scalar &&
                    node.operand(2).scalar() == scalar,
                "queries ", ToString(node.operand(0).tensor()),
                " do not suit keys ", ToString(node.operand(1).tensor()),
                " and values ", ToString(node.operand(2).tensor()));
  const TensorType scores{scalar, attention.scores()};
  QMILL_RETURN_IF_ERROR(scores.Validate());
  for (const Node* mask : attention.masks) {
    QMILL_REQUIRE(
        (mask->scalar() == scalar || mask->scalar() == ScalarType::kBool) &&
            BroadcastShapes(scores.shape, mask->shape()).value_or(Shape{}) ==
                scores.shape,
        "a mask of ", ToString(mask->tensor()), " does not suit scores of ",
        ToString(scores));
  }
  QMILL_REQUIRE(
      attention.past_keys >= 0 && attention.past_keys <= attention.keys(),
      "'past_keys' must be from 0 to ", attention.keys());
  if (IsFloat(scalar)) {
    for (const auto& [key, value] : node.spec().attributes) {
      QMILL_REQUIRE(!absl::StrContains(key, '.'), "'", key,
                    "' is for integers");
    }
    return InferOutputStage(node, {scalar, v});
  }
  QMILL_REQUIRE(!node.Has("scale") && !node.Has("soft_cap") &&
                    !attention.causal && !attention.guarded &&
                    attention.masks.size() <= 1,
                "in integers, the scale and causality are in the operands, and "
                "there is one mask at most");
  QMILL_ASSIGN_OR_RETURN(const Type type, InferFromPieces(node));
  return TensorType{type.elements()[0].scalar, v};
}

absl::Status EvaluateAttention(const Node& node, Inputs in, Outputs out) {
  if (!IsFloat(in[0].scalar())) return EvaluatePieces(node, in, out);
  const Attention attention(node);
  const Shape shape = attention.scores();
  std::vector<float> biases(Product(shape));
  for (const Tensor& mask : in.subspan(3)) {
    const std::vector<float> values = mask.ToFloats();
    const bool allows = mask.scalar() == ScalarType::kBool;
    ForEachOffset(
        shape, DenseStrides(shape), BroadcastStrides(mask.shape(), shape),
        [&](int64_t i, int64_t j) {
          biases[i] += !allows ? values[j] : values[j] != 0 ? 0 : -HUGE_VALF;
        });
  }
  const int64_t keys = attention.keys();
  const int64_t size = attention.q.back();
  const int64_t width = out[0].type().channels();
  std::vector<float> result(out[0].size());
  std::vector<float> scores(keys);
  for (int64_t row = 0; row * keys < std::ssize(biases); ++row) {
    const int64_t first_key =
        row / attention.queries() / attention.group() * keys;
    const float* query = in[0].data<float>() + row * size;
    for (int64_t j = 0; j < keys; ++j) {
      double score =
          attention.scale *
          std::inner_product(query, query + size,
                             in[1].data<float>() + (first_key + j) * size, 0.0);
      if (attention.soft_cap > 0)
        score = attention.soft_cap * std::tanh(score / attention.soft_cap);
      scores[j] = attention.Hides(row % attention.queries(), j)
                      ? -HUGE_VALF
                      : score + biases[row * keys + j];
    }
    const float max = std::ranges::max(scores);
    if (attention.guarded && max == -HUGE_VALF) continue;
    double sum = 0;
    for (float& score : scores) sum += score = std::exp(score - max);
    for (int64_t j = 0; j < keys; ++j) {
      const float* value = in[2].data<float>() + (first_key + j) * width;
      for (int64_t c = 0; c < width; ++c)
        result[row * width + c] += scores[j] / sum * value[c];
    }
  }
  StoreClipped(node, std::move(result), out[0]);
  return absl::OkStatus();
}

int64_t AttentionMacs(const Node& node) {
  return CappedProduct(
      Product(Attention(node).scores()),
      node.operand(0).tensor().channels() + node.tensor().channels());
}

// Walks back from the product of a softmax and the values.
class Finder {
 public:
  Finder(const Node& end, Rewriter& rewriter)
      : end_(end),
        rewriter_(rewriter),
        p_(rewriter),
        whole_(Rewriter::Like(end)) {}

  NodeOr Run(const Node& weights) {
    const Node* logits = &weights.operand(0);
    const Node* scaled = PastMasks(logits);
    const Node* product = PastFactors(PastSoftCap(scaled));
    if (!product->Is("matmul") || product->Has("clip")) {
      if (!LeadsToProduct(product, 3)) return nullptr;
      return NearMiss("its scores pass through ", product->Describe());
    }
    if (weights.Int("axis") != weights.tensor().rank() - 1) {
      return NearMiss("its softmax is not over the keys");
    }
    // A guard reads the weights three times.
    const bool is_guarded = &weights != &end_.operand(0);
    pieces_.insert(pieces_.end(), {&end_.operand(0), product});
    for (const Node* piece : pieces_) {
      if (!rewriter_.HasOneUse(*piece))
        return NearMiss(piece->Describe(), " is read elsewhere too");
    }
    const Node* q = PastFactors(&product->operand(0));
    const Node* turned = PastFactors(&product->operand(1));
    const Node* v = &end_.operand(1);
    if (turned->constant() != nullptr || v->constant() != nullptr)
      return nullptr;
    QMILL_ASSIGN_OR_RETURN(const Node* k, TurnedBack(*turned));
    QMILL_RETURN_IF_ERROR(ShareHeads(k, v));

    whole_.op = "attention";
    whole_.operands = {q, k, v};
    if (is_guarded && !masks_.empty()) whole_.attributes["guarded"] = 1;
    if (scale_ != 1) whole_.attributes["scale"] = scale_;
    QMILL_RETURN_IF_ERROR(AddMasks(weights.shape()));
    Remember(kScores,
             whole_.attributes.contains("soft_cap") ? *product : *scaled,
             whole_);
    whole_.annotations[NotesOn(kScores) + "sources"] =
        absl::StrJoin(product->sources(), "\n");
    if (logits != scaled) Remember(kMasked, *logits, whole_);
    Remember(kWeights, weights, whole_);
    Remember(kMixed, end_, whole_);
    whole_.sources = end_.sources();
    if (is_guarded) pieces_.push_back(&weights);
    for (const Node* piece : pieces_) {
      whole_.sources.insert(whole_.sources.begin(), piece->sources().begin(),
                            piece->sources().end());
    }
    const NodeOr whole = rewriter_.Add(whole_);
    if (!whole.ok()) return NearMiss(whole.status().message());
    return (*whole)->type() == end_.type() ? *whole : nullptr;
  }

 private:
  // Whether a matmul lies within so many elementwise steps before the node.
  static bool LeadsToProduct(const Node* node, int steps) {
    if (node->Is("matmul")) return true;
    const bool passes = node->op().Has(kElementwise) || node->op().Has(kView);
    return steps > 0 && passes &&
           std::ranges::any_of(node->operands(), [&](const Node* x) {
             return LeadsToProduct(x, steps - 1);
           });
  }

  const Node* Pass(const Node* piece, int operand) {
    pieces_.push_back(piece);
    return &piece->operand(operand);
  }

  const Node* PastMasks(const Node* node) {
    constexpr int kLongestWay = 8;
    while (true) {
      if (node->Is("add") && !node->Has("clip")) {
        // An integer sum's attributes go by the order of its operands.
        const int side = IsFloat(node->scalar()) &&
                                 !LeadsToProduct(&node->operand(0), kLongestWay)
                             ? 1
                             : 0;
        masks_.insert(masks_.begin(), &node->operand(1 - side));
        node = Pass(node, side);
      } else if (node->Is("where") && IsFloat32(*node)) {
        const int side = node->operand(1).constant() != nullptr ? 2 : 1;
        const std::optional<float> fill = ScalarValue(node->operand(3 - side));
        if (!fill || *fill > kExcluded) return node;
        masks_.insert(masks_.begin(),
                      p_("where", {&node->operand(0), side == 1 ? 0 : *fill,
                                   side == 1 ? *fill : 0}));
        node = Pass(node, side);
      } else {
        return node;
      }
    }
  }

  // The constant that a float node multiplies its operand `side` by.
  static std::optional<double> FactorOf(const Node& node, int& side) {
    if (!IsFloat32(node) || node.Has("clip") ||
        (!node.Is("mul") && !node.Is("div")))
      return std::nullopt;
    side = node.Is("mul") && node.operand(0).constant() != nullptr ? 1 : 0;
    const std::optional<float> value = ScalarValue(node.operand(1 - side));
    if (!value || node.operand(side).shape() != node.shape())
      return std::nullopt;
    return node.Is("mul") ? *value : 1.0 / *value;
  }

  const Node* PastSoftCap(const Node* node) {
    int side = 0;
    const std::optional<double> cap = FactorOf(*node, side);
    if (!cap || *cap <= 0 || !node->operand(side).Is("tanh")) return node;
    whole_.attributes["soft_cap"] = *cap;
    scale_ *= *cap;
    return Pass(Pass(node, side), 0);
  }

  const Node* PastFactors(const Node* node) {
    int side = 0;
    while (const std::optional<double> factor = FactorOf(*node, side)) {
      scale_ *= *factor;
      node = Pass(node, side);
    }
    return node;
  }

  // torch.onnx.export turns the keys with their batch and heads as one axis.
  NodeOr TurnedBack(const Node& turned) const {
    const int64_t rank = turned.tensor().rank();
    Shape shape = turned.shape();
    std::swap(shape[rank - 2], shape[rank - 1]);
    if (!IsFloat32(turned) || !turned.Is("reshape") ||
        !turned.operand(0).Is("transpose") ||
        turned.operand(0).IntList("permutation") != SwapLastTwo(3) ||
        !std::equal(shape.end() - 2, shape.end(),
                    turned.operand(0).operand(0).shape().end() - 2))
      return p_.Transpose(&turned, SwapLastTwo(rank));
    const Node* merged = &turned.operand(0).operand(0);
    return p_.Reshape(merged->Is("reshape") ? &merged->operand(0) : merged,
                      shape);
  }

  // Undoes RepeatHeads, if both have been through it.
  absl::Status ShareHeads(const Node*& k, const Node*& v) {
    std::array<const Node*, 2> shared = {k, v};
    for (const Node*& x : shared) {
      if (!x->Is("reshape") || !x->operand(0).Is("broadcast") ||
          x->tensor().rank() < 3)
        return absl::OkStatus();
      Shape spread = x->operand(0).shape();
      const Node* apart = &x->operand(0).operand(0);
      if (spread.size() != x->shape().size() + 1 ||
          apart->tensor().quantization != x->tensor().quantization)
        return absl::OkStatus();
      const int64_t group = std::exchange(spread.end()[-3], 1);
      if (apart->shape() != spread) return absl::OkStatus();
      spread.erase(spread.end() - 3);
      Shape joined = spread;
      joined.end()[-3] *= group;
      if (joined != x->shape()) return absl::OkStatus();
      if (apart->Is("reshape") && apart->spec().quantization.empty())
        apart = &apart->operand(0);
      QMILL_ASSIGN_OR_RETURN(x, p_.Reshape(apart, spread));
    }
    if (shared[0]->shape().end()[-3] == shared[1]->shape().end()[-3]) {
      k = shared[0];
      v = shared[1];
    }
    return absl::OkStatus();
  }

  // For a constant that hides just the later keys: how many come before the
  // first query's own.
  std::optional<int64_t> PastKeysOf(const Node& mask,
                                    const Shape& scores) const {
    const int64_t keys = scores.back();
    if (mask.constant() == nullptr || !IsFloat32(mask) ||
        mask.tensor().channels() != keys ||
        mask.tensor().elements() != scores.end()[-2] * keys ||
        mask.tensor().rank() < 2 ||
        mask.shape().end()[-2] != scores.end()[-2] ||
        mask.tensor().elements() == 0) {
      return std::nullopt;
    }
    // Beside another mask, a finite value could tie with all of a row's others.
    const float most = masks_.size() == 1 ? kExcluded : -HUGE_VALF;
    const float* values = mask.constant()->data<float>();
    const int64_t past = std::count(values, values + keys, 0.0F) - 1;
    for (int64_t i = 0; i < mask.tensor().elements(); ++i) {
      if (i % keys > i / keys + past ? !(values[i] <= most) : values[i] != 0)
        return std::nullopt;
    }
    return past >= 0 ? std::optional(past) : std::nullopt;
  }

  absl::Status AddMasks(const Shape& scores) {
    for (const NodeOr& mask : masks_) {
      QMILL_RETURN_IF_ERROR(mask.status());
      const std::optional<int64_t> past = PastKeysOf(**mask, scores);
      if (past && whole_.attributes.emplace("causal", 1).second) {
        if (*past > 0) whole_.attributes["past_keys"] = *past;
      } else {
        whole_.operands.push_back(*mask);
      }
    }
    return absl::OkStatus();
  }

  const Node& end_;
  Rewriter& rewriter_;
  const Pieces p_;
  NodeSpec whole_;
  Operands pieces_;
  std::vector<NodeOr> masks_;
  double scale_ = 1;
};

NodeOr FindAttention(const Node& end, Rewriter& rewriter) {
  const Node& weights = *WithoutNanGuard(end.operand(0));
  if (!weights.Is("softmax") || !weights.spec().quantization.empty() ||
      IsHalfFloat(weights.scalar()))
    return nullptr;
  return Finder(end, rewriter).Run(weights);
}

}  // namespace

void AddAttention(Registrar& registrar) {
  OpDef& op = registrar.AddOp("attention")
                  .Summary("softmax(q k' * scale + masks) v, for each head")
                  .Input("q")
                  .Input("k")
                  .Input("v")
                  .VariadicInput("masks")
                  .Attr("scale", 1.0)
                  .Attr("soft_cap", 0.0)
                  .Attr("causal", 0)
                  .Attr("past_keys", 0)
                  .Attr("guarded", 0)
                  .Attr("input_zero_points", Ints{0, 0})
                  .Traits(kPure | kOutputStage)
                  .Infer(InferAttention)
                  .Attach(Evaluate{EvaluateAttention})
                  .Attach(Decompose{DecomposeAttention})
                  .Attach(Recognizer{{"matmul"}, FindAttention})
                  .Attach(CountMacs{AttentionMacs});
  OpDef inner("");
  inner.Traits(kOutputStage)
      .Attr("scale", 1.0)
      .Attr("input_zero_points", Ints{});
  for (const AttributeSpec& spec : inner.attributes()) {
    op.Attr(kScores + spec.name, spec.default_value);
    op.Attr(kMasked + spec.name, spec.default_value);
  }
  for (const char* name : {"masked.input_multipliers", "masked.input_shifts"})
    op.Attr(name, Ints{});
  for (const char* name :
       {"weights.axis", "weights.input_multiplier", "weights.input_shift"})
    op.Attr(name, 0);
}

}  // namespace qmill
