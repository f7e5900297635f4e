qmill_add_library(runtime VERSION 0.1.0
  SOURCES c_api.cc entry_runner.cc fitting.cc model.cc session.cc
  USES ir analysis backends native)

# A C compiler knows nothing of what archives of C++ need.
if(BUILD_SHARED_LIBS)
  set(libraries "-Wl,-rpath,\${libdir}")
else()
  set(libraries "-lqmill_native -lqmill_backends -lqmill_analysis -lqmill_ir -lstdc++ -lm")
  set(packages "absl_statusor absl_str_format absl_strings libhwy zlib")
endif()
configure_file(qmill.pc.in qmill.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/qmill.pc DESTINATION lib/pkgconfig)
