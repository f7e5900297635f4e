find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_DOMAIN qmill NB_SUPPRESS_WARNINGS NOMINSIZE
  src/call.cc src/conversions.cc src/module.cc src/running.cc)
qmill_set_options(_core)
target_link_libraries(_core PRIVATE qmill::compiler)
target_compile_definitions(_core PRIVATE QMILL_VERSION="${PROJECT_VERSION}")
add_dependencies(_core qmill)

if(SKBUILD)
  # In a wheel, the package's folder is the prefix of an install.
  set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
  install(TARGETS _core DESTINATION .)
  return()
endif()

# In the build tree, PYTHONPATH=BUILD/python finds a package made of links.
set(package ${CMAKE_CURRENT_BINARY_DIR}/qmill)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB files CONFIGURE_DEPENDS qmill/*.py)
foreach(file ${files} ${PROJECT_BINARY_DIR}/bin)
  cmake_path(GET file FILENAME name)
  file(CREATE_LINK ${file} ${package}/${name} SYMBOLIC)
endforeach()
