find_package(CLI11 REQUIRED)

add_executable(qmill commands.cc list.cc main.cc)
qmill_set_options(qmill)
qmill_use_pch(qmill)
qmill_enable_plugins(qmill
  qmill::compiler qmill::backends
  qmill::data qmill::native qmill::netron qmill::onnx qmill::report qmill::tflite
  qmill::tosa)
target_link_libraries(qmill PRIVATE CLI11::CLI11)
target_compile_definitions(qmill PRIVATE QMILL_VERSION="${PROJECT_VERSION}")
add_dependencies(qmill qmill_plugin_mla qmill_plugin_ev qmill_plugin_cmsis_nn)
install(TARGETS qmill DESTINATION bin)
