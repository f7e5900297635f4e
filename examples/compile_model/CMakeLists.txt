cmake_minimum_required(VERSION 3.25)
project(compile_model CXX)

find_package(qmill 0.2 REQUIRED COMPONENTS compiler)

add_executable(compile_model compile_model.cc)
# Pipelines load plugins, which call into the libraries.
qmill_enable_plugins(compile_model qmill::compiler)
# Only a static qmill needs to be told where it is installed.
target_compile_definitions(compile_model PRIVATE QMILL_PREFIX="${qmill_PREFIX}")
