// Runs a .qm on four threads, each with an input that is full of its number.

#include <future>
#include <iostream>

#include "absl/strings/str_join.h"
#include "qmill/backends/register.h"
#include "qmill/backends/session.h"
#include "qmill/serializers/native/native.h"

absl::StatusOr<std::string> Infer(const qmill::HostProgram& program,
                                  const qmill::TensorType& type, float value) {
  QMILL_ASSIGN_OR_RETURN(auto session, program.NewSession(/*threads=*/1));
  const std::vector<float> values(type.elements(), value);
  QMILL_RETURN_IF_ERROR(session->Run({qmill::Tensor::FromReal(type, values)}));
  return absl::StrJoin(session->outputs()[0].Real(), " ");
}

absl::Status Serve(const char* path) {
  qmill::Registry registry;  // Outlives the graph and the program.
  for (auto add :
       {qmill::RegisterIr, qmill::RegisterBackends, qmill::RegisterNative}) {
    QMILL_RETURN_IF_ERROR(add(registry));
  }
  QMILL_ASSIGN_OR_RETURN(auto graph, qmill::ReadModel(path, registry));
  QMILL_REQUIRE(graph.inputs().size() == 1, "the model must have one input");
  QMILL_ASSIGN_OR_RETURN(auto program, qmill::CompileForHost(graph));
  std::vector<std::future<absl::StatusOr<std::string>>> results(4);
  for (int i = 0; i < 4; ++i) {
    results[i] = std::async(std::launch::async, Infer, std::cref(*program),
                            graph.inputs()[0]->tensor(), i);
  }
  for (auto& result : results) {
    QMILL_ASSIGN_OR_RETURN(const std::string scores, result.get());
    std::cout << scores << "\n";
  }
  return absl::OkStatus();
}

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 2 ? Serve(argv[1]) : qmill::Invalid("usage: run_model MODEL.qm");
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
