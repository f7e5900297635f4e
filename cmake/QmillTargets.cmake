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

# Holds the precompiled header that the libraries and plugins share.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/pch.cc CONTENT "")
add_library(qmill_pch OBJECT ${PROJECT_BINARY_DIR}/pch.cc)
qmill_set_options(qmill_pch)
target_precompile_headers(qmill_pch PRIVATE ${CMAKE_CURRENT_LIST_DIR}/pch.h)

function(qmill_use_pch target)
  set_target_properties(${target} PROPERTIES DEFINE_SYMBOL "")
  target_precompile_headers(${target} REUSE_FROM qmill_pch)
endfunction()

# qmill_add_library(NAME VERSION x.y.z SOURCES ... [PUBLIC ...] [PRIVATE ...])
# Defines qmill::NAME from the include/ and src/ of the current folder.
function(qmill_add_library name)
  cmake_parse_arguments(arg "" "VERSION;FOLDER" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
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
  set_target_properties(${target} PROPERTIES VERSION ${arg_VERSION} SOVERSION ${major})
  target_include_directories(${target} PUBLIC include ${generated} PRIVATE src)
  target_link_libraries(${target} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  target_compile_features(${target} PUBLIC cxx_std_20)
  qmill_set_options(${target})
  qmill_use_pch(${target})
  install(TARGETS ${target} DESTINATION lib)
  install(DIRECTORY include/ ${generated}/ DESTINATION include)
endfunction()

# qmill_add_plugin(NAME SOURCES ... USES qmill::ir ...)
# A process must hold one copy of each library, so in a static build a plugin
# takes only the headers of USES, and finds their code in its host.
function(qmill_add_plugin name)
  cmake_parse_arguments(arg "" "" "SOURCES;USES" ${ARGN})
  set(target qmill_plugin_${name})
  add_library(${target} MODULE ${arg_SOURCES})
  set_target_properties(${target} PROPERTIES
    PREFIX "" OUTPUT_NAME ${name} INSTALL_RPATH "$ORIGIN/../.."
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/qmill/plugins)
  if(BUILD_SHARED_LIBS)
    target_link_libraries(${target} PRIVATE ${arg_USES})
  else()
    foreach(library ${arg_USES})
      target_include_directories(${target} PRIVATE
        $<TARGET_PROPERTY:${library},INTERFACE_INCLUDE_DIRECTORIES>)
    endforeach()
    target_link_libraries(${target} PRIVATE absl::statusor absl::str_format)
  endif()
  qmill_set_options(${target})
  qmill_use_pch(${target})
endfunction()

# qmill_enable_plugins(EXECUTABLE qmill::ir ...)
# Links the libraries so that plugins can call all of their code.
function(qmill_enable_plugins target)
  target_link_libraries(${target} PRIVATE ${ARGN})
  if(BUILD_SHARED_LIBS)
    return()
  endif()
  # As options, because CMake repeats archives, and a repeated whole one clashes.
  foreach(library ${ARGN})
    target_link_options(${target} PRIVATE
      "LINKER:--whole-archive,$<TARGET_FILE:${library}>,--no-whole-archive")
  endforeach()
  set_target_properties(${target} PROPERTIES ENABLE_EXPORTS ON)
endfunction()

# Places data files under share/qmill/FOLDER, in the build tree and an install.
function(qmill_add_data folder)
  foreach(file ${ARGN})
    cmake_path(GET file FILENAME name)
    configure_file(${file} ${PROJECT_BINARY_DIR}/share/qmill/${folder}/${name} COPYONLY)
  endforeach()
  install(FILES ${ARGN} DESTINATION share/qmill/${folder})
endfunction()
