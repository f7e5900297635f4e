cmake_minimum_required(VERSION 3.25)
project(qmill VERSION 0.1.0 LANGUAGES C CXX)

option(BUILD_SHARED_LIBS "Build the libraries as shared objects" ON)
option(QMILL_BUILD_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(QMILL_KERNEL_TESTS_ONLY "Build only what tests the kernels, as for another CPU" OFF)
option(QMILL_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# The build tree has the layout of an install, so one rule finds plugins and
# pipelines in both.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_INSTALL_RPATH "$ORIGIN/../lib")

find_package(absl REQUIRED)
find_package(PkgConfig REQUIRED)
include(cmake/QmillTargets.cmake)

add_subdirectory(libs/ir)
add_subdirectory(libs/analysis)
add_subdirectory(libs/backends)
if(QMILL_KERNEL_TESTS_ONLY)
  add_subdirectory(tests/kernels_only)
  return()
endif()
add_subdirectory(libs/transforms)
add_subdirectory(libs/serializers)
add_subdirectory(libs/driver)
add_subdirectory(plugins)
add_subdirectory(pipelines)
add_subdirectory(tools/qmill)

if(QMILL_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
