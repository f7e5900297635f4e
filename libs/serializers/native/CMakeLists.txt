find_package(ZLIB REQUIRED)
# Only the headers of FlatBuffers are needed.
find_path(FLATBUFFERS_INCLUDE_DIR flatbuffers/flatbuffers.h REQUIRED)
find_program(FLATC flatc REQUIRED)

qmill_add_library(native VERSION 0.1.0 FOLDER serializers/native
  SOURCES reader.cc writer.cc
  PUBLIC qmill::ir
  PRIVATE ZLIB::ZLIB)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/schema)
add_custom_command(OUTPUT ${generated}/qm_generated.h
  COMMAND ${FLATC} --cpp --scoped-enums -o ${generated} ${CMAKE_CURRENT_SOURCE_DIR}/src/qm.fbs
  DEPENDS src/qm.fbs)
add_custom_target(qmill_schemas DEPENDS ${generated}/qm_generated.h)
add_dependencies(qmill_native qmill_schemas)
target_include_directories(qmill_native SYSTEM PRIVATE ${generated} ${FLATBUFFERS_INCLUDE_DIR})
