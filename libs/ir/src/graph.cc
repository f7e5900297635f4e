#include "qmill/ir/graph.h"

#include <algorithm>
#include <utility>

#include "qmill/ir/registry.h"

namespace qmill {

const Node* Graph::Append(std::shared_ptr<Node> node) {
  // One that is shared is in its place already, and other threads may read it.
  if (node->index_ != std::ssize(nodes_)) node->index_ = std::ssize(nodes_);
  nodes_.push_back(node.get());
  if (node->Is(Structure::kPlaceholder)) inputs_.push_back(node.get());
  storage_.push_back(std::move(node));
  return nodes_.back();
}

Graph Graph::Clone() const {
  Graph copy(*registry_);
  for (const Node* node : nodes_) {
    auto clone = std::make_shared<Node>(*node);
    for (const Node*& operand : clone->spec_.operands) {
      operand = copy.nodes_[operand->index()];
    }
    copy.Append(std::move(clone));
  }
  copy.result_ = copy.nodes_[result_->index()];
  copy.output_names_ = output_names_;
  copy.history_ = history_;
  return copy;
}

Graph Graph::Snapshot() const { return *this; }

absl::StatusOr<Graph> Graph::CloneFor(const Registry& registry) const {
  Graph copy = Clone();
  copy.registry_ = &registry;
  copy.history_ = nullptr;
  for (const auto& node : copy.storage_) {
    QMILL_ASSIGN_OR_RETURN(node->op_, registry.FindOp(node->spec_.op));
    for (auto& nested : node->spec_.graphs) {
      QMILL_ASSIGN_OR_RETURN(Graph inner, nested->CloneFor(registry));
      nested = std::make_shared<const Graph>(std::move(inner));
    }
  }
  return copy;
}

std::string Graph::OutputName(size_t index) const {
  return output_names_.empty() ? absl::StrCat("out", index)
                               : output_names_[index];
}

bool Graph::Owns(const Node* node) const {
  return node != nullptr && node->index() < std::ssize(nodes_) &&
         nodes_[node->index()] == node;
}

void Graph::Annotate(const Node& node, std::string key, Attribute value) {
  if (!Owns(&node)) return;
  storage_[node.index()]->spec_.annotations.insert_or_assign(std::move(key),
                                                             std::move(value));
}

void Graph::SetBackend(const Node& node, std::string backend) {
  if (Owns(&node)) storage_[node.index()]->spec_.backend = std::move(backend);
}

bool Graph::RemoveDeadNodes() {
  std::vector<bool> live(nodes_.size());
  live[result_->index()] = true;
  for (const Node* input : inputs_) live[input->index()] = true;
  for (int64_t i = std::ssize(nodes_) - 1; i >= 0; --i) {
    if (!live[i]) continue;
    for (const Node* operand : nodes_[i]->operands()) {
      live[operand->index()] = true;
    }
  }
  const auto first_dead = std::ranges::find(live, false) - live.begin();
  if (first_dead == std::ssize(live)) return false;
  // A snapshot keeps its own of the nodes that are about to move.
  std::vector<std::shared_ptr<Node>> all = storage_;
  for (size_t i = first_dead; i < all.size(); ++i) {
    if (live[i] && all[i].use_count() > 2)
      all[i] = std::make_shared<Node>(*all[i]);
  }
  for (size_t i = first_dead; i < all.size(); ++i) {
    if (!live[i]) continue;
    for (const Node*& operand : all[i]->spec_.operands)
      operand = all[operand->index()].get();
  }
  result_ = all[result_->index()].get();
  storage_.clear();
  nodes_.clear();
  inputs_.clear();
  for (size_t i = 0; i < all.size(); ++i) {
    if (live[i]) Append(std::move(all[i]));
  }
  return true;
}

void WalkNodes(const Graph& graph,
               const std::function<void(const Node&)>& visit) {
  for (const Node* node : graph.nodes()) {
    visit(*node);
    for (const auto& nested : node->spec().graphs) WalkNodes(*nested, visit);
  }
}

std::vector<int> CountUses(const Graph& graph) {
  std::vector<int> uses(graph.nodes().size());
  for (const Node* node : graph.nodes()) {
    for (const Node* operand : node->operands()) ++uses[operand->index()];
  }
  ++uses[graph.result().index()];
  return uses;
}

}  // namespace qmill
