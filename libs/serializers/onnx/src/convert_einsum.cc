// Einsum, as transposes, sums and matrix products.

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "source_node.h"

namespace qmill::onnx_import {
namespace {

// A label is a letter. The axes under an ellipsis get digits, which count back
// from this one, so that they line up as broadcasting wants.
constexpr char kLastEllipsisLabel = '9';

// A tensor with a label for each axis.
struct Term {
  const Node* value;
  std::string labels;
};

bool Has(const std::string& labels, char label) {
  return labels.find(label) != std::string::npos;
}

// Those of `labels` that are in `others`, or those that are not.
std::string Among(std::string labels, const std::string& others,
                  bool inside = true) {
  std::erase_if(labels,
                [&](char label) { return Has(others, label) != inside; });
  return labels;
}

absl::StatusOr<std::string> ExpandEllipsis(std::string text, int64_t axes) {
  const size_t at = text.find("...");
  if (at != std::string::npos) text.erase(at, 3);
  QMILL_REQUIRE(std::ranges::all_of(text, absl::ascii_isalpha),
                "the equation may hold only letters, and one ellipsis a term");
  for (int64_t i = 0; at != std::string::npos && i < axes; ++i) {
    text.insert(at, 1, static_cast<char>(kLastEllipsisLabel - i));
  }
  return text;
}

class Contraction {
 public:
  explicit Contraction(SourceNode& node) : node_(node) {}

  NodeOr Run() {
    QMILL_RETURN_IF_ERROR(Parse());
    for (Term& term : terms_) QMILL_RETURN_IF_ERROR(DropRepeatsAndOnes(term));
    Term result = terms_[0];
    for (size_t i = 1; i < terms_.size(); ++i) {
      std::string later = output_;
      for (size_t j = i + 1; j < terms_.size(); ++j) later += terms_[j].labels;
      QMILL_ASSIGN_OR_RETURN(result, Multiply(result, terms_[i], later));
    }
    QMILL_RETURN_IF_ERROR(SumAllBut(output_, result));
    return Arrange(result, output_, ShapeOf(output_));
  }

 private:
  absl::Status Parse() {
    std::string equation = node_.Text("equation");
    std::erase(equation, ' ');
    const std::vector<std::string> sides = absl::StrSplit(equation, "->");
    const std::vector<std::string> texts = absl::StrSplit(sides[0], ',');
    QMILL_REQUIRE(sides.size() <= 2 && texts.size() == node_.inputs().size() &&
                      std::ranges::count(node_.inputs(), nullptr) == 0,
                  "'", equation, "' does not suit ", node_.inputs().size(),
                  " inputs");
    std::string all;
    for (size_t i = 0; i < texts.size(); ++i) {
      QMILL_ASSIGN_OR_RETURN(
          const std::string labels,
          ExpandEllipsis(texts[i], node_.rank(i) - (std::ssize(texts[i]) - 3)));
      QMILL_REQUIRE(std::ssize(labels) == node_.rank(i), "'", texts[i],
                    "' does not suit the shape ", ToString(node_.shape(i)));
      for (size_t axis = 0; axis < labels.size(); ++axis) {
        const int64_t size = node_.shape(i)[axis];
        int64_t& known = sizes_.try_emplace(labels[axis], size).first->second;
        if (known == 1) known = size;
        QMILL_REQUIRE(size == known || size == 1, "an axis has the sizes ",
                      known, " and ", size);
      }
      terms_.push_back({node_.input(i), labels});
      all += labels;
    }
    int64_t ellipsis = 0;
    for (const auto& [label, size] : sizes_) {
      if (label <= kLastEllipsisLabel) ++ellipsis;
      if (label <= kLastEllipsisLabel || std::ranges::count(all, label) == 1)
        output_ += label;
    }
    if (sides.size() == 2) {
      QMILL_ASSIGN_OR_RETURN(output_, ExpandEllipsis(sides[1], ellipsis));
    }
    QMILL_REQUIRE(
        Among(output_, all) == output_ &&
            std::set(output_.begin(), output_.end()).size() == output_.size(),
        "a label of the result is unknown, or given twice");
    return absl::OkStatus();
  }

  Shape ShapeOf(const std::string& labels) const {
    Shape shape;
    for (const char label : labels) shape.push_back(sizes_.at(label));
    return shape;
  }

  // Puts the term's axes in the order that they have in `order`.
  NodeOr Arrange(const Term& term, const std::string& order, Shape shape) {
    Ints permutation;
    for (const char label : Among(order, term.labels)) {
      permutation.push_back(term.labels.find(label));
    }
    return node_.Reshape(std::ranges::is_sorted(permutation)
                             ? term.value
                             : node_.Transpose(term.value, permutation),
                         std::move(shape));
  }

  // An axis of size 1 may be broadcast, and is simplest gone. A repeated label
  // asks for the diagonal.
  absl::Status DropRepeatsAndOnes(Term& term) {
    for (int64_t axis = std::ssize(term.labels) - 1; axis >= 0; --axis) {
      if (term.value->shape()[axis] == 1) term.labels.erase(axis, 1);
    }
    QMILL_ASSIGN_OR_RETURN(term.value,
                           node_.Reshape(term.value, ShapeOf(term.labels)));
    for (int64_t axis = std::ssize(term.labels) - 1; axis > 0; --axis) {
      const int64_t first = term.labels.find(term.labels[axis]);
      if (first == axis) continue;
      const int64_t size = sizes_.at(term.labels[axis]);
      term.labels.erase(axis, 1);
      Shape joined = ShapeOf(term.labels);
      joined[first] = size * size;
      const NodeOr squares =
          node_.Reshape(node_.MoveAxis(term.value, axis, first + 1), joined);
      QMILL_ASSIGN_OR_RETURN(term.value,
                             node_.Slice(squares, first, 0, size, size + 1));
    }
    return absl::OkStatus();
  }

  absl::Status SumAllBut(const std::string& kept, Term& term) {
    Ints axes;
    for (const char label : Among(term.labels, kept, false)) {
      axes.push_back(term.labels.find(label));
    }
    if (axes.empty()) return absl::OkStatus();
    term.labels = Among(term.labels, kept);
    QMILL_ASSIGN_OR_RETURN(
        term.value,
        node_.Reshape(node_.Op("reduce_sum", {term.value}, {{"axes", axes}}),
                      ShapeOf(term.labels)));
    return absl::OkStatus();
  }

  absl::StatusOr<Term> Multiply(Term a, Term b, const std::string& later) {
    QMILL_RETURN_IF_ERROR(SumAllBut(later + b.labels, a));
    QMILL_RETURN_IF_ERROR(SumAllBut(later + a.labels, b));
    const std::string shared = Among(a.labels, b.labels);
    const std::string batch = Among(shared, later);
    const std::string summed = Among(shared, later, false);
    const std::string rows = Among(a.labels, shared, false);
    const std::string columns = Among(b.labels, shared, false);
    const auto matrices = [&](const Term& term, const std::string& down,
                              const std::string& across) {
      Shape shape = {Product(ShapeOf(down)), Product(ShapeOf(across))};
      // Without a batch axis, constant weights make a dense layer.
      if (!batch.empty()) shape.insert(shape.begin(), Product(ShapeOf(batch)));
      return Arrange(term, batch + down + across, shape);
    };
    QMILL_REQUIRE(IsFloat(a.value->scalar()), "only floats can be multiplied");
    Term product{nullptr, batch + rows + columns};
    QMILL_ASSIGN_OR_RETURN(
        product.value,
        node_.Reshape(node_.Op("matmul", {matrices(a, rows, summed),
                                          matrices(b, summed, columns)}),
                      ShapeOf(product.labels)));
    return product;
  }

  SourceNode& node_;
  std::vector<Term> terms_;
  std::string output_;
  std::map<char, int64_t> sizes_;
};

}  // namespace

void AddEinsumConverter(Converters& converters) {
  converters["Einsum"] = {
      1, [](SourceNode& node) { return Contraction(node).Run(); }};
}

}  // namespace qmill::onnx_import
