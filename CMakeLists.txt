cmake_minimum_required(VERSION 3.25)
project(qmill VERSION 0.2.0 LANGUAGES C CXX
  DESCRIPTION "A quantizing neural-network compiler for edge accelerators")

# Inside another project, that project chooses.
if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_SHARED_LIBS "Build the libraries as shared objects" ON)
endif()
set(QMILL_COMPONENTS "" CACHE STRING
  "The libraries to build; if empty, all of them, the command line and the tests")
option(QMILL_BUILD_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(QMILL_BUILD_PYTHON "With shared libraries, build the Python package; needs nanobind" OFF)
option(QMILL_BUILD_FUZZERS "Build the libFuzzer targets; needs clang and a sanitizer" OFF)
option(QMILL_KERNEL_TESTS_ONLY "With QMILL_COMPONENTS=backends, test the kernels" OFF)
option(QMILL_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# The build tree has the layout of an install, so one rule finds plugins and
# pipelines in both.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
list(PREPEND CMAKE_INSTALL_RPATH "$ORIGIN/../lib")
set(qmill_PREFIX ${PROJECT_BINARY_DIR} CACHE INTERNAL "Holds plugins and pipelines")

# These two are made of others.
if("compiler" IN_LIST QMILL_COMPONENTS)
  list(APPEND QMILL_COMPONENTS transforms driver runtime data netron onnx report tflite tosa)
endif()
if("runtime" IN_LIST QMILL_COMPONENTS)
  list(APPEND QMILL_COMPONENTS backends native)
endif()

include(cmake/QmillDependencies.cmake)
include(cmake/QmillPlugins.cmake)
include(cmake/QmillTargets.cmake)

add_subdirectory(libs/ir)
add_subdirectory(libs/analysis)
qmill_add_components(libs backends transforms driver)
add_subdirectory(libs/serializers)
qmill_add_components(libs runtime compiler)
if(TARGET qmill::backends AND TARGET qmill::driver)
  add_subdirectory(plugins)
  add_subdirectory(pipelines)
endif()

if(QMILL_KERNEL_TESTS_ONLY)
  add_subdirectory(tests/kernels_only)
elseif(NOT QMILL_COMPONENTS)
  add_subdirectory(tools/qmill)
  if(QMILL_BUILD_PYTHON AND BUILD_SHARED_LIBS)
    add_subdirectory(python)
  endif()
  if(QMILL_BUILD_TESTS)
    enable_testing()
    add_subdirectory(tests)
    add_subdirectory(bench)
  endif()
endif()

include(cmake/QmillPackage.cmake)
