#include <algorithm>
#include <unordered_map>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "qmill/ir/builder.h"
#include "qmill/ir/text.h"
#include "qmill/ir/unseen_characters.h"
#include "text_syntax.h"

namespace qmill {
namespace {

using Words = std::vector<std::string>;

template <typename Number>
absl::StatusOr<Number> ToNumber(absl::string_view word) {
  Number value{};
  if constexpr (std::is_same_v<Number, int64_t>) {
    QMILL_REQUIRE(absl::SimpleAtoi(word, &value), "'", word,
                  "' is not a whole number");
  } else if constexpr (std::is_same_v<Number, float>) {
    QMILL_REQUIRE(absl::SimpleAtof(word, &value), "'", word,
                  "' is not a number");
  } else {
    QMILL_REQUIRE(absl::SimpleAtod(word, &value), "'", word,
                  "' is not a number");
  }
  return value;
}

template <typename Number>
absl::StatusOr<std::vector<Number>> ToNumbers(const Words& words) {
  std::vector<Number> numbers;
  for (const std::string& word : words) {
    QMILL_ASSIGN_OR_RETURN(numbers.emplace_back(), ToNumber<Number>(word));
  }
  return numbers;
}

class Parser {
 public:
  Parser(absl::string_view text, const Registry& registry)
      : text_(text), rest_(text), registry_(registry) {}

  absl::StatusOr<Graph> ParseFile() {
    absl::ConsumePrefix(&rest_, "\xEF\xBB\xBF");
    if (AcceptWord("qmir")) {
      QMILL_ASSIGN_OR_RETURN(const int64_t version, ParseNumber<int64_t>());
      QMILL_REQUIRE(version == kTextVersion, "text IR version ", version,
                    " needs a newer qmill");
    }
    QMILL_REQUIRE(AcceptWord("graph"), "expected 'graph'");
    QMILL_ASSIGN_OR_RETURN(Graph graph, ParseGraph(0));
    QMILL_REQUIRE(Peek() == '\0' && rest_.empty(), "text follows the graph");
    return graph;
  }

  // Skims the text, which is many times faster than parsing it.
  int64_t CountNodes() {
    int64_t nodes = 0;
    while (nodes <= kMaxNodes && Peek() != '\0') {
      if (Accept('%')) {
        if (ParseWord().ok() && Accept('=')) ++nodes;
      } else if (Peek() != '"') {
        Take(std::max<size_t>(PeekWord().size(), 1));
      } else if (!ParseWord().ok()) {
        break;
      }
    }
    return nodes;
  }

  // The line of the last token taken.
  int64_t line() const { return 1 + std::count(text_.data(), taken_, '\n'); }

 private:
  using Scope = std::unordered_map<std::string, const Node*>;

  char Peek() {
    while (true) {
      rest_ = absl::StripLeadingAsciiWhitespace(rest_);
      if (rest_.empty()) return '\0';
      if (rest_[0] != '#') return rest_[0];
      rest_.remove_prefix(std::min(rest_.find_first_of("\r\n"), rest_.size()));
    }
  }

  absl::string_view PeekWord() {
    Peek();
    return rest_.substr(
        0, std::ranges::find_if_not(rest_, IsWordCharacter) - rest_.begin());
  }

  absl::string_view Take(size_t size) {
    const absl::string_view token = rest_.substr(0, size);
    taken_ = token.data();
    rest_.remove_prefix(token.size());
    return token;
  }

  bool Accept(char c) { return Peek() == c && !Take(1).empty(); }

  bool AcceptWord(absl::string_view word) {
    return PeekWord() == word && !Take(word.size()).empty();
  }

  absl::Status Unexpected(absl::string_view wanted) {
    if (Peek() == '\0') return Invalid("expected ", wanted, " before the end");
    const absl::string_view token =
        Take(std::max<size_t>(PeekWord().size(), 1));
    return Invalid("expected ", wanted, ", but found '",
                   absl::CEscape(token.substr(0, 40)), "'");
  }

  absl::Status Expect(char c) {
    return Accept(c) ? absl::OkStatus()
                     : Unexpected(std::string{'\'', c, '\''});
  }

  // A bare word or a quoted string.
  absl::StatusOr<std::string> ParseWord() {
    if (!Accept('"')) {
      if (PeekWord().empty()) return Unexpected("a name or a number");
      return std::string(Take(PeekWord().size()));
    }
    size_t end = 0;
    while (end < rest_.size() && rest_[end] != '"') {
      end += rest_[end] == '\\' ? 2 : 1;
    }
    QMILL_REQUIRE(end < rest_.size(), "a string is not closed");
    std::string text;
    QMILL_REQUIRE(absl::CUnescape(Take(end + 1).substr(0, end), &text),
                  "a string has a bad escape");
    return text;
  }

  template <typename Number>
  absl::StatusOr<Number> ParseNumber() {
    QMILL_ASSIGN_OR_RETURN(const std::string word, ParseWord());
    return ToNumber<Number>(word);
  }

  // Items separated by commas, up to and including `close`.
  absl::Status ParseItems(char close,
                          const std::function<absl::Status()>& parse_item) {
    if (Accept(close)) return absl::OkStatus();
    do {
      QMILL_RETURN_IF_ERROR(parse_item());
    } while (Accept(','));
    return Expect(close);
  }

  absl::StatusOr<Words> ParseWordList() {
    Words words;
    QMILL_RETURN_IF_ERROR(Expect('['));
    QMILL_RETURN_IF_ERROR(ParseItems(']', [&]() -> absl::Status {
      QMILL_ASSIGN_OR_RETURN(words.emplace_back(), ParseWord());
      return absl::OkStatus();
    }));
    return words;
  }

  absl::StatusOr<TensorType> ParseTensorType() {
    TensorType type;
    QMILL_ASSIGN_OR_RETURN(const std::string scalar, ParseWord());
    QMILL_ASSIGN_OR_RETURN(type.scalar, ParseScalarType(scalar));
    QMILL_ASSIGN_OR_RETURN(const Words sizes, ParseWordList());
    QMILL_ASSIGN_OR_RETURN(type.shape, ToNumbers<int64_t>(sizes));
    if (Accept('<')) {
      Quantization& q = type.quantization;
      if (AcceptWord("axis")) {
        QMILL_ASSIGN_OR_RETURN(q.axis, ParseNumber<int64_t>());
      }
      QMILL_RETURN_IF_ERROR(ParseItems('>', [&]() -> absl::Status {
        QMILL_ASSIGN_OR_RETURN(q.scales.emplace_back(), ParseNumber<double>());
        q.zero_points.push_back(0);
        if (!Accept(':')) return absl::OkStatus();
        QMILL_ASSIGN_OR_RETURN(q.zero_points.back(), ParseNumber<int64_t>());
        return absl::OkStatus();
      }));
    }
    QMILL_RETURN_IF_ERROR(type.Validate());
    return type;
  }

  absl::StatusOr<Type> ParseType() {
    if (!Accept('(')) return ParseTensorType();
    std::vector<TensorType> elements;
    QMILL_RETURN_IF_ERROR(ParseItems(')', [&]() -> absl::Status {
      QMILL_ASSIGN_OR_RETURN(elements.emplace_back(), ParseTensorType());
      return absl::OkStatus();
    }));
    return Type::Tuple(std::move(elements));
  }

  // One value stands for a tensor full of it.
  absl::StatusOr<Tensor> ParseTensor() {
    QMILL_ASSIGN_OR_RETURN(const TensorType type, ParseTensorType());
    QMILL_ASSIGN_OR_RETURN(const Words words, ParseWordList());
    QMILL_REQUIRE(words.size() == 1 || std::ssize(words) == type.elements(),
                  ToString(type.shape), " needs ", type.elements(),
                  " values, but has ", words.size());
    if (words.size() == 1) filled_elements_ += type.elements() - 1;
    QMILL_REQUIRE(filled_elements_ <= kMaxConstantGrowth,
                  "tensors that one value fills are over the limit of ",
                  kMaxConstantGrowth, " elements in all");
    if (IsFloat(type.scalar)) {
      QMILL_ASSIGN_OR_RETURN(auto values, ToNumbers<float>(words));
      if (values.size() == 1) values.assign(type.elements(), float{values[0]});
      return Tensor::FromFloats(type, values);
    }
    QMILL_ASSIGN_OR_RETURN(Ints values, ToNumbers<int64_t>(words));
    for (const int64_t value : values) {
      QMILL_REQUIRE(IntegerRangeOf(type.scalar).Contains(value), value,
                    " does not fit ", NameOf(type.scalar));
    }
    if (values.size() == 1) values.assign(type.elements(), int64_t{values[0]});
    return Tensor::FromInts(type, values);
  }

  absl::StatusOr<Attribute> ParseAttribute() {
    if (Peek() == '"') return ParseWord();
    if (Peek() == '[') {
      QMILL_ASSIGN_OR_RETURN(const Words words, ParseWordList());
      if (auto ints = ToNumbers<int64_t>(words); ints.ok()) return *ints;
      return ToNumbers<double>(words);
    }
    if (ParseScalarType(PeekWord()).ok()) return ParseTensor();
    QMILL_ASSIGN_OR_RETURN(const std::string word, ParseWord());
    if (auto integer = ToNumber<int64_t>(word); integer.ok()) return *integer;
    return ToNumber<double>(word);
  }

  absl::Status ParseAttributes(Attributes& attributes) {
    QMILL_RETURN_IF_ERROR(Expect('{'));
    return ParseItems('}', [&]() -> absl::Status {
      QMILL_ASSIGN_OR_RETURN(const std::string name, ParseWord());
      QMILL_REQUIRE(!attributes.contains(name), "'", name, "' is given twice");
      QMILL_RETURN_IF_ERROR(Expect('='));
      QMILL_ASSIGN_OR_RETURN(attributes[name], ParseAttribute());
      return absl::OkStatus();
    });
  }

  NodeOr ParseReference(const Scope& scope) {
    QMILL_RETURN_IF_ERROR(Expect('%'));
    QMILL_ASSIGN_OR_RETURN(const std::string name, ParseWord());
    const auto it = scope.find(name);
    QMILL_REQUIRE(it != scope.end(), "%", name, " is not defined above");
    return it->second;
  }

  // All that may follow a node's type.
  absl::Status ParseTrailer(NodeSpec& spec, int depth) {
    if (AcceptWord("on")) {
      QMILL_ASSIGN_OR_RETURN(spec.backend, ParseWord());
    }
    if (AcceptWord("from")) {
      QMILL_ASSIGN_OR_RETURN(spec.sources, ParseWordList());
    }
    if (AcceptWord("notes")) {
      QMILL_RETURN_IF_ERROR(ParseAttributes(spec.annotations));
    }
    while (AcceptWord("graph")) {
      QMILL_ASSIGN_OR_RETURN(Graph nested, ParseGraph(depth + 1));
      spec.graphs.push_back(std::make_shared<const Graph>(std::move(nested)));
    }
    return absl::OkStatus();
  }

  NodeOr ParseNode(const Scope& scope, GraphBuilder& builder, int depth) {
    NodeSpec spec;
    if (!Accept('%')) return Unexpected("a node or 'return'");
    QMILL_ASSIGN_OR_RETURN(spec.name, ParseWord());
    QMILL_REQUIRE(!spec.name.empty() && !scope.contains(spec.name), "'",
                  spec.name, "' is not a new name");
    QMILL_RETURN_IF_ERROR(Expect('='));
    QMILL_ASSIGN_OR_RETURN(spec.op, ParseWord());
    QMILL_RETURN_IF_ERROR(Expect('('));
    QMILL_RETURN_IF_ERROR(ParseItems(')', [&]() -> absl::Status {
      QMILL_ASSIGN_OR_RETURN(spec.operands.emplace_back(),
                             ParseReference(scope));
      return absl::OkStatus();
    }));
    if (Peek() == '{') QMILL_RETURN_IF_ERROR(ParseAttributes(spec.attributes));
    std::optional<Type> stated;
    if (Accept(':')) {
      QMILL_ASSIGN_OR_RETURN(stated, ParseType());
    }
    QMILL_RETURN_IF_ERROR(ParseTrailer(spec, depth));
    return stated ? builder.AddTyped(std::move(spec), *stated)
                  : builder.Add(std::move(spec));
  }

  absl::StatusOr<Graph> ParseGraph(int depth) {
    QMILL_REQUIRE(depth <= kMaxNesting, "graphs nest more than ", kMaxNesting,
                  " deep");
    QMILL_RETURN_IF_ERROR(Expect('{'));
    GraphBuilder builder(registry_);
    Scope scope;
    while (!AcceptWord("return")) {
      QMILL_ASSIGN_OR_RETURN(const Node* node,
                             ParseNode(scope, builder, depth));
      scope[node->name()] = node;
    }
    QMILL_ASSIGN_OR_RETURN(const Node* result, ParseReference(scope));
    Words output_names;
    if (AcceptWord("as")) {
      QMILL_ASSIGN_OR_RETURN(output_names, ParseWordList());
    }
    QMILL_RETURN_IF_ERROR(Expect('}'));
    return builder.Finish(result, std::move(output_names));
  }

  absl::string_view text_;
  absl::string_view rest_;
  const char* taken_ = text_.data();
  const Registry& registry_;
  int64_t filled_elements_ = 0;
};

}  // namespace

absl::StatusOr<Graph> ParseText(absl::string_view text,
                                const Registry& registry) {
  QMILL_REQUIRE(Parser(text, registry).CountNodes() <= kMaxNodes,
                "the model is over the limit of ", kMaxNodes, " nodes");
  Parser parser(text, registry);
  absl::StatusOr<Graph> graph = Guarded([&] { return parser.ParseFile(); });
  if (graph.ok()) return graph;
  return absl::Status(
      graph.status().code(),
      absl::StrCat("line ", parser.line(), ": ", graph.status().message(),
                   BlameUnseenCharacters(text, /*allows_tabs=*/true)));
}

}  // namespace qmill
