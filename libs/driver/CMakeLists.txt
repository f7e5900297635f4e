find_package(Boost REQUIRED)

qmill_add_library(driver VERSION 0.1.0
  SOURCES pipeline.cc plugin_loader.cc resources.cc yaml.cc
  USES ir
  NEEDS yaml-cpp)
target_link_libraries(qmill_driver PRIVATE $<BUILD_INTERFACE:Boost::headers> ${CMAKE_DL_LIBS})
