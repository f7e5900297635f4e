find_package(nlohmann_json REQUIRED)

qmill_add_library(tosa VERSION 0.1.0 FOLDER serializers/tosa
  SOURCES
    codec.cc custom.cc emitter.cc lower.cc lower_layers.cc lower_math.cc
    lower_movement.cc lower_norms.cc lower_scaling.cc manifest.cc raise.cc
    raise_operators.cc tosa.cc versions.cc
  USES ir)
target_link_libraries(qmill_tosa PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
target_include_directories(qmill_tosa PRIVATE ..)
qmill_add_schema(qmill_tosa container v0_80 v1_0 FLAGS --reflect-names)
