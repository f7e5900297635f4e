// Runs a .qm on four threads, each with an input that is full of its number.

#include <future>
#include <iostream>

#include "absl/strings/str_join.h"
#include "qmill/runtime/session.h"

absl::StatusOr<std::string> Infer(const qmill::Model& model, float value) {
  QMILL_ASSIGN_OR_RETURN(auto session, qmill::Session::Open(model));
  const qmill::TensorType& type = model.inputs().at(0).type;
  const std::vector<float> values(type.elements(), value);
  QMILL_RETURN_IF_ERROR(session.Run({qmill::Tensor::FromReal(type, values)}));
  return absl::StrJoin(session.outputs()[0].Real(), " ");
}

absl::Status Serve(const char* path) {
  QMILL_ASSIGN_OR_RETURN(const auto model, qmill::Model::Load(path));
  std::vector<std::future<absl::StatusOr<std::string>>> results(4);
  for (int i = 0; i < 4; ++i)
    results[i] = std::async(std::launch::async, Infer, model, i);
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
