cmake_minimum_required(VERSION 3.25)
project(compile_graph CXX)

find_package(qmill 0.1 REQUIRED COMPONENTS backends driver onnx transforms)

add_executable(compile_graph compile_graph.cc)
# The pipeline loads plugins, which call into these libraries.
qmill_enable_plugins(compile_graph
  qmill::backends qmill::driver qmill::onnx qmill::transforms)
target_compile_definitions(compile_graph PRIVATE QMILL_PREFIX="${qmill_PREFIX}")
