#include "sharing_sessions.h"

#include <algorithm>
#include <functional>
#include <mutex>
#include <utility>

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

// A program, and the graph that it was made of. Its sessions keep both.
struct Compiled {
  Graph graph;
  std::shared_ptr<const HostProgram> program;
};

class SharedSession : public Executor {
 public:
  SharedSession(std::shared_ptr<const Compiled> compiled,
                std::unique_ptr<Executor> session)
      : compiled_(std::move(compiled)), session_(std::move(session)) {}

  absl::Status Run(absl::Span<const Tensor> inputs,
                   const Observer& observer) override {
    return session_->Run(inputs, observer);
  }
  absl::Span<const Tensor> outputs() const override {
    return session_->outputs();
  }

 private:
  std::shared_ptr<const Compiled> compiled_;
  std::unique_ptr<Executor> session_;
};

class SessionFactory {
 public:
  absl::StatusOr<std::unique_ptr<Executor>> Make(const Graph& graph) {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<const Compiled> last = last_.lock();
    if (last == nullptr ||
        graph.result().index() != last->graph.result().index() ||
        !std::ranges::equal(graph.nodes(), last->graph.nodes(),
                            ComputeTheSame)) {
      QMILL_ASSIGN_OR_RETURN(auto program, CompileForHost(graph));
      last_ = last = std::make_shared<const Compiled>(
          Compiled{graph.Snapshot(), std::move(program)});
    }
    QMILL_ASSIGN_OR_RETURN(auto session, last->program->NewSession(1));
    return std::make_unique<SharedSession>(std::move(last), std::move(session));
  }

 private:
  std::mutex mutex_;
  std::weak_ptr<const Compiled> last_;
};

}  // namespace

ExecutorFactory SharingSessions() {
  return std::bind_front(&SessionFactory::Make,
                         std::make_shared<SessionFactory>());
}

}  // namespace qmill::compiler
