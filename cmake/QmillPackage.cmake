# The files that find_package(qmill) reads, and the .deb.
include(CMakePackageConfigHelpers)

get_property(components GLOBAL PROPERTY QMILL_BUILT)
get_property(component_table GLOBAL PROPERTY QMILL_COMPONENT_TABLE)
foreach(name ${QMILL_COMPONENTS})
  if(NOT name IN_LIST components)
    message(FATAL_ERROR "QMILL_COMPONENTS: qmill has no library '${name}'")
  endif()
endforeach()

set(package ${PROJECT_BINARY_DIR}/package)
configure_file(cmake/qmill-config.cmake.in ${package}/qmill-config.cmake @ONLY)
write_basic_package_version_file(${package}/qmill-config-version.cmake
  COMPATIBILITY SameMajorVersion)
install(FILES
  ${package}/qmill-config.cmake ${package}/qmill-config-version.cmake
  cmake/QmillDependencies.cmake cmake/QmillPlugins.cmake cmake/plugin.map
  DESTINATION lib/cmake/qmill)

if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
  install(FILES README.md DESTINATION share/doc/qmill)
  install(DIRECTORY docs DESTINATION share/doc/qmill)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The qmill project")
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION devel)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  # Only programs that include qmill's headers need it.
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS libabsl-dev)
  set(CPACK_STRIP_FILES ON)
  include(CPack)
endif()
