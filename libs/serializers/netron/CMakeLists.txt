find_package(nlohmann_json REQUIRED)

qmill_add_library(netron VERSION 0.1.0 FOLDER serializers/netron
  SOURCES netron.cc
  USES ir)
target_link_libraries(qmill_netron PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
target_include_directories(qmill_netron PRIVATE ..)
