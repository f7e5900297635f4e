find_package(nlohmann_json REQUIRED)

qmill_add_library(netron VERSION 0.1.0 FOLDER serializers/netron
  SOURCES netron.cc
  PUBLIC qmill::ir
  PRIVATE nlohmann_json::nlohmann_json)
target_include_directories(qmill_netron PRIVATE ..)
