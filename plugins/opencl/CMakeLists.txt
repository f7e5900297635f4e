find_package(OpenCL QUIET)
if(NOT OpenCL_FOUND)
  message(STATUS "OpenCL was not found, so the plugin opencl is left out")
  return()
endif()

qmill_add_bundled_plugin(opencl
  SOURCES code.cc driver.cc elements.cc filters.cc plugin.cc program.cc rows.cc
  USES qmill::ir qmill::analysis qmill::backends)
target_link_libraries(qmill_plugin_opencl PRIVATE OpenCL::OpenCL)
