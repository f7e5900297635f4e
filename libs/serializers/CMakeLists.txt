# Every generated header, which lint needs without a build.
add_custom_target(qmill_schemas)

# qmill_add_schema(TARGET NAME... [FLAGS ...])
# Generates NAME_generated.h for the target from each src/NAME.fbs.
function(qmill_add_schema target)
  cmake_parse_arguments(arg "" "" "FLAGS" ${ARGN})
  # Only the headers of FlatBuffers are needed.
  find_path(FLATBUFFERS_INCLUDE_DIR flatbuffers/flatbuffers.h REQUIRED)
  find_program(FLATC flatc REQUIRED)
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/schema)
  foreach(name ${arg_UNPARSED_ARGUMENTS})
    add_custom_command(OUTPUT ${generated}/${name}_generated.h
      COMMAND ${FLATC} --cpp --scoped-enums ${arg_FLAGS} -o ${generated} ${CMAKE_CURRENT_SOURCE_DIR}/src/${name}.fbs
      DEPENDS src/${name}.fbs)
    list(APPEND headers ${generated}/${name}_generated.h)
  endforeach()
  add_custom_target(${target}_schema DEPENDS ${headers})
  add_dependencies(qmill_schemas ${target}_schema)
  add_dependencies(${target} ${target}_schema)
  target_include_directories(${target} SYSTEM PRIVATE ${generated} ${FLATBUFFERS_INCLUDE_DIR})
endfunction()

qmill_add_components(. data native netron onnx report tflite tosa)
