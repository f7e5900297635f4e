// Generates docs/operators.md from the registry, and keeps it fresh.

#include <cstdlib>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "qmill/backends/kernel.h"
#include "qmill/ir/file.h"
#include "support/support.h"

namespace qmill::test {
namespace {

constexpr char kUpdateCommand[] =
    "QMILL_UPDATE_DOCS=1 build/release/bin/onnx_test "
    "--gtest_filter='OperatorTable.*'";

constexpr char kIntroduction[] = R"(# Operators

The operators of the IR, with those of the plugins `mla` and `ev`. This page is
generated from the registry, and a test fails when it is stale. To write it again:

```sh
$COMMAND
```

- **Operands** that end in `...` may be repeated.
- **Attributes** in bold are required. An *output stage* is the float attribute
  $STAGE.
- **Quantization** is how `quantize` makes the integer form of a float node:

  | Rule | Integer form |
  |---|---|
  | accumulate | Weights get a scale for each output channel, and the sum is wide |
  | keep scale | The result has the scale of the first operand |
  | unify | Every operand comes in the scale of the result |
  | table | A lookup table, built from the float function |
  | custom | The operator builds it from operands in their own scales |
  | pieces | Those of its pieces |
| none | The node stays as it is |

- **Pieces** says whether simpler operators [make it up](architecture.md#legalization), and
  "found" that `simplify` also finds it in them.
- **Kernel** says whether the host has a fast path for some or all of the operator's
  types. Other nodes run as their pieces, or on the reference evaluator.

| Operator | Result | Operands | Attributes | Quantization | Pieces | Kernel |
|---|---|---|---|---|---|---|
)";

std::string Quoted(const std::string& name) { return "`" + name + "`"; }

OpDef OutputStage() {
  OpDef stage("stage");
  stage.Traits(kOutputStage);
  return stage;
}

std::string DescribeOutputStage() {
  const OpDef stage = OutputStage();
  std::vector<std::string> names;
  for (const AttributeSpec& spec : stage.attributes()) {
    if (spec.name != "clip") names.push_back(Quoted(spec.name));
  }
  return "`clip`, or a fused requantization:\n  " + absl::StrJoin(names, ", ");
}

std::string OperandsOf(const OpDef& op) {
  std::vector<std::string> names = op.inputs();
  if (op.variadic()) names.back() += "...";
  return absl::StrJoin(names, ", ");
}

std::string AttributesOf(const OpDef& op) {
  const OpDef stage = OutputStage();
  std::vector<std::string> names;
  for (const AttributeSpec& spec : op.attributes()) {
    if (op.Has(kOutputStage) && stage.FindAttribute(spec.name) != nullptr)
      continue;
    names.push_back(spec.required ? "**" + spec.name + "**" : spec.name);
  }
  if (op.Has(kOutputStage)) names.emplace_back("*output stage*");
  return absl::StrJoin(names, ", ");
}

const char* RuleOf(const OpDef& op) {
  const auto* rule = op.Find<QuantRule>();
  if (rule == nullptr && op.Find<Decompose>() != nullptr) return "pieces";
  switch (rule == nullptr ? QuantRule::Kind::kStayFloat : rule->kind) {
    case QuantRule::Kind::kKeepParameters:
      return "keep scale";
    case QuantRule::Kind::kUnifyInputs:
      return "unify";
    case QuantRule::Kind::kAccumulate:
      return "accumulate";
    case QuantRule::Kind::kLookupTable:
      return "table";
    case QuantRule::Kind::kCustom:
      return "custom";
    case QuantRule::Kind::kStayFloat:
      break;
  }
  return "none";
}

const char* PiecesOf(const OpDef& op) {
  if (op.Find<Recognizer>() != nullptr) return "found";
  return op.Find<Decompose>() != nullptr ? "yes" : "no";
}

std::string OperatorTable(const Registry& registry) {
  std::string page = absl::StrReplaceAll(
      kIntroduction,
      {{"$COMMAND", kUpdateCommand}, {"$STAGE", DescribeOutputStage()}});
  for (const OpDef* op : registry.ops()) {
    const std::string summary =
        absl::StrReplaceAll(op->summary(), {{"|", "\\|"}, {"*", "\\*"}});
    absl::StrAppend(&page, "| ", Quoted(op->name()), " | ", summary, " | ",
                    OperandsOf(*op), " | ", AttributesOf(*op), " | ",
                    RuleOf(*op), " | ", PiecesOf(*op), " | ",
                    op->Find<Kernel>() != nullptr ? "yes" : "no", " |\n");
  }
  return page;
}

TEST(OperatorTable, IsFresh) {
  const std::filesystem::path path = QMILL_SOURCE_DIR "/docs/operators.md";
  const std::string page = OperatorTable(Everything());
  if (std::getenv("QMILL_UPDATE_DOCS") != nullptr) Check(WriteFile(path, page));
  EXPECT_TRUE(Check(ReadFile(path)) == page)
      << path << " is stale; run " << kUpdateCommand;
}

}  // namespace
}  // namespace qmill::test
