// Compiles a model, saves it, and prints its first output for zeros.

#include <iostream>

#include "absl/strings/str_join.h"
#include "qmill/compiler/compiler.h"
#include "qmill/runtime/session.h"

absl::Status CompileAndRun(const char* in, const char* data, const char* out) {
  QMILL_ASSIGN_OR_RETURN(auto compiled,
                         qmill::compiler::Compile(in, data, {.output = out},
                                                  {.prefix = QMILL_PREFIX}));
  QMILL_ASSIGN_OR_RETURN(auto session, qmill::Session::Open(compiled.model));
  const qmill::Tensor zeros(compiled.model.inputs().at(0).type);
  QMILL_RETURN_IF_ERROR(session.Run({zeros}));
  std::cout << absl::StrJoin(session.outputs()[0].Real(), " ") << "\n";
  return absl::OkStatus();
}

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 4 ? CompileAndRun(argv[1], argv[2], argv[3])
                : qmill::Invalid("usage: compile_model MODEL DATA OUT.qm");
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
