find_package(Boost REQUIRED)
find_package(yaml-cpp REQUIRED)

qmill_add_library(driver VERSION 0.1.0
  SOURCES pipeline.cc plugin_loader.cc resources.cc yaml.cc
  PUBLIC qmill::ir
  PRIVATE Boost::headers yaml-cpp ${CMAKE_DL_LIBS})
