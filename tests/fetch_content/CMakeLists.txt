# A project that takes qmill from a git URL, and builds an example with it.
cmake_minimum_required(VERSION 3.25)
project(fetches_qmill CXX)

include(FetchContent)
FetchContent_Declare(qmill GIT_REPOSITORY ${URL} GIT_TAG ${COMMIT} OVERRIDE_FIND_PACKAGE)
add_subdirectory(../../examples/${EXAMPLE} example)
