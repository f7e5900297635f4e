find_package(nlohmann_json REQUIRED)

qmill_add_library(compiler VERSION 0.1.0
  SOURCES
    cancellable.cc compile.cc evaluate.cc outputs.cc run.cc sharing_sessions.cc
    reading.cc workspace.cc
    json.cc summarize.cc text.cc timing.cc
    check_backend.cc random_layer.cc
    cluster_data.cc job.cc shard_worker.cc
  USES
    ir analysis transforms backends driver runtime
    data native netron onnx report tflite tosa
  SHOWS runtime data)
qmill_use_internals(qmill_compiler analysis)
target_link_libraries(qmill_compiler PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
target_compile_definitions(qmill_compiler PRIVATE QMILL_VERSION="${PROJECT_VERSION}")
