#include "sharing_sessions.h"

#include <algorithm>
#include <functional>
#include <mutex>
#include <optional>

#include "qmill/backends/session.h"

namespace qmill::compiler {
namespace {

bool ComputeTheSame(const Node* a, const Node* b) {
  return &a->op() == &b->op() && a->name() == b->name() &&
         a->type() == b->type() && a->spec().graphs == b->spec().graphs &&
         std::ranges::equal(a->operands(), b->operands(), {}, &Node::index,
                            &Node::index) &&
         a->spec().attributes == b->spec().attributes;
}

class SessionFactory {
 public:
  absl::StatusOr<std::unique_ptr<Executor>> Make(const Graph& graph) {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<const HostProgram> program = program_.lock();
    if (program == nullptr ||
        graph.result().index() != graph_->result().index() ||
        !std::ranges::equal(graph.nodes(), graph_->nodes(), ComputeTheSame)) {
      QMILL_ASSIGN_OR_RETURN(program, CompileForHost(graph));
      program_ = program;
      graph_ = graph.Clone();
    }
    return program->NewSession(1);
  }

 private:
  std::mutex mutex_;
  std::optional<Graph> graph_;
  std::weak_ptr<const HostProgram> program_;
};

}  // namespace

ExecutorFactory SharingSessions() {
  return std::bind_front(&SessionFactory::Make,
                         std::make_shared<SessionFactory>());
}

}  // namespace qmill::compiler
