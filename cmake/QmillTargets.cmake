# How qmill builds its own targets.

# Warnings and floating-point rules for every target of the project.
function(qmill_set_options target)
  # Contraction would let the compiler change how a float is rounded.
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wpedantic -Wno-missing-field-initializers -ffp-contract=off
    -fno-semantic-interposition -fPIC
    $<$<BOOL:${QMILL_WERROR}>:-Werror>
    # g++ 12 reports these inside std::string, std::vector and std::variant.
    $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict -Wno-maybe-uninitialized>)
endfunction()

# What qmill's headers need: C++20, and these parts of Abseil.
qmill_find_dependency(abseil REQUIRED)
add_library(qmill_prerequisites INTERFACE)
add_library(qmill::prerequisites ALIAS qmill_prerequisites)
set_target_properties(qmill_prerequisites PROPERTIES EXPORT_NAME prerequisites)
target_compile_features(qmill_prerequisites INTERFACE cxx_std_20)
target_link_libraries(qmill_prerequisites INTERFACE
  absl::span absl::status absl::statusor absl::str_format absl::strings)
install(TARGETS qmill_prerequisites EXPORT qmill-ir)

# Holds the precompiled header that the libraries and plugins share.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/pch.cc CONTENT "")
add_library(qmill_pch OBJECT ${PROJECT_BINARY_DIR}/pch.cc)
qmill_set_options(qmill_pch)
target_link_libraries(qmill_pch PRIVATE qmill::prerequisites)
target_precompile_headers(qmill_pch PRIVATE ${CMAKE_CURRENT_LIST_DIR}/pch.h)

function(qmill_use_pch target)
  set_target_properties(${target} PROPERTIES DEFINE_SYMBOL "")
  target_precompile_headers(${target} REUSE_FROM qmill_pch)
endfunction()

# Adds those of the libraries in `folder` that QMILL_COMPONENTS asks for.
function(qmill_add_components folder)
  foreach(name ${ARGN})
    if(NOT QMILL_COMPONENTS OR name IN_LIST QMILL_COMPONENTS)
      add_subdirectory(${folder}/${name})
    endif()
  endforeach()
endfunction()

# qmill_add_library(NAME VERSION x.y.z SOURCES ... [FOLDER include/qmill/...]
#                   [USES qmill's libraries] [NEEDS names of dependencies]
#                   [SHOWS those of USES, besides ir, that its headers include])
# Defines qmill::NAME from the include/ and src/ of the current folder, and the
# component NAME of the package.
function(qmill_add_library name)
  cmake_parse_arguments(arg "" "VERSION;FOLDER" "SOURCES;USES;NEEDS;SHOWS" ${ARGN})
  set(target qmill_${name})
  if(NOT arg_FOLDER)
    set(arg_FOLDER ${name})
  endif()
  string(TOUPPER ${name} upper)
  string(SUBSTRING ${upper} 0 1 first)
  string(SUBSTRING ${name} 1 -1 rest)
  set(title ${first}${rest})
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/include)
  configure_file(${PROJECT_SOURCE_DIR}/cmake/version.h.in
                 ${generated}/qmill/${arg_FOLDER}/version.h)

  list(TRANSFORM arg_SOURCES PREPEND src/)
  add_library(${target} ${arg_SOURCES})
  add_library(qmill::${name} ALIAS ${target})
  string(REGEX MATCH "^[0-9]+" major ${arg_VERSION})
  set_target_properties(${target} PROPERTIES SOVERSION ${major} EXPORT_NAME ${name})
  # A wheel cannot hold links, so there each library has one name.
  if(SKBUILD)
    set(links NAMELINK_SKIP)
  else()
    set_target_properties(${target} PROPERTIES VERSION ${arg_VERSION})
  endif()
  target_include_directories(${target} PRIVATE src PUBLIC
    "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include;${generated}>"
    $<INSTALL_INTERFACE:include>)
  target_link_options(${target} PRIVATE
    "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/library.map")
  target_link_libraries(${target} PUBLIC qmill::prerequisites)
  foreach(library ${arg_USES})
    if(library STREQUAL "ir" OR library IN_LIST arg_SHOWS)
      target_link_libraries(${target} PUBLIC qmill::${library})
    else()
      target_link_libraries(${target} PRIVATE qmill::${library})
    endif()
  endforeach()
  foreach(dependency ${arg_NEEDS})
    qmill_find_dependency(${dependency} REQUIRED)
    target_link_libraries(${target} PRIVATE ${qmill_dependency_target})
  endforeach()
  qmill_set_options(${target})
  qmill_use_pch(${target})

  install(TARGETS ${target} EXPORT qmill-${name}
    ARCHIVE DESTINATION lib LIBRARY DESTINATION lib ${links})
  install(EXPORT qmill-${name} NAMESPACE qmill:: DESTINATION lib/cmake/qmill)
  install(DIRECTORY include/ ${generated}/ DESTINATION include)
  # A shared library has linked what it needs, so its user need not.
  if(BUILD_SHARED_LIBS)
    set(arg_NEEDS "")
  endif()
  list(JOIN arg_USES " " uses)
  list(JOIN arg_NEEDS " " needs)
  set_property(GLOBAL APPEND PROPERTY QMILL_BUILT ${name})
  set_property(GLOBAL APPEND_STRING PROPERTY QMILL_COMPONENT_TABLE
    "set(_qmill_uses_${name} ${uses})\nset(_qmill_needs_${name} ${needs})\n")
endfunction()

# Lets `target` call code of qmill_LIBRARY that is not public. That code holds no
# state, so where the library hides it, the target gets a copy of its own.
function(qmill_use_internals target library)
  get_target_property(folder qmill_${library} SOURCE_DIR)
  target_include_directories(${target} PRIVATE ${folder}/src)
  if(NOT BUILD_SHARED_LIBS)
    return()
  endif()
  set(archive qmill_${library}_internals)
  if(NOT TARGET ${archive})
    add_library(${archive} STATIC EXCLUDE_FROM_ALL $<TARGET_OBJECTS:qmill_${library}>)
    set_target_properties(${archive} PROPERTIES LINKER_LANGUAGE CXX
      ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/internals)
  endif()
  # The library comes first, so that public symbols are taken from there.
  target_link_libraries(${target} PRIVATE qmill::${library} $<BUILD_INTERFACE:${archive}>)
  target_link_options(${target} PRIVATE LINKER:--exclude-libs,lib${archive}.a)
endfunction()

# qmill_add_plugin, with qmill's own options, into a folder of the build tree.
function(qmill_add_own_plugin name folder)
  qmill_add_plugin(${name} ${ARGN})
  set_target_properties(qmill_plugin_${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
  qmill_set_options(qmill_plugin_${name})
  qmill_use_pch(qmill_plugin_${name})
endfunction()

function(qmill_add_bundled_plugin name)
  qmill_add_own_plugin(${name} lib/qmill/plugins ${ARGN})
  set_property(TARGET qmill_plugin_${name} APPEND PROPERTY INSTALL_RPATH "$ORIGIN/../..")
  install(TARGETS qmill_plugin_${name} DESTINATION lib/qmill/plugins)
endfunction()

# Places data files under share/qmill/FOLDER, in the build tree and an install.
function(qmill_add_data folder)
  foreach(file ${ARGN})
    cmake_path(GET file FILENAME name)
    configure_file(${file} ${PROJECT_BINARY_DIR}/share/qmill/${folder}/${name} COPYONLY)
  endforeach()
  install(FILES ${ARGN} DESTINATION share/qmill/${folder})
endfunction()
