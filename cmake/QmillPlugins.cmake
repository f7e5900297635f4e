# For plugins and their hosts, inside qmill or outside.

# qmill_add_plugin(NAME SOURCES ... USES qmill::ir ...)
# Defines the target qmill_plugin_NAME, which builds NAME.so. A process must hold
# one copy of each library, so with a static qmill a plugin takes only the
# headers of USES, and finds their code in its host.
function(qmill_add_plugin name)
  cmake_parse_arguments(arg "" "" "SOURCES;USES" ${ARGN})
  set(target qmill_plugin_${name})
  add_library(${target} MODULE ${arg_SOURCES})
  set_target_properties(${target} PROPERTIES
    PREFIX "" OUTPUT_NAME ${name}
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_link_options(${target} PRIVATE
    "LINKER:--version-script=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/plugin.map")
  get_target_property(type qmill::ir TYPE)
  if(type STREQUAL "SHARED_LIBRARY")
    target_link_libraries(${target} PRIVATE qmill::ir ${arg_USES})
    return()
  endif()
  foreach(library qmill::ir ${arg_USES})
    target_include_directories(${target} PRIVATE
      $<TARGET_PROPERTY:${library},INTERFACE_INCLUDE_DIRECTORIES>)
  endforeach()
  target_link_libraries(${target} PRIVATE qmill::prerequisites)
endfunction()

# qmill_enable_plugins(EXECUTABLE qmill::driver ...)
# Links the libraries so that plugins can call all of their code.
function(qmill_enable_plugins target)
  set(libraries ${ARGN} qmill::ir)
  if(qmill::compiler IN_LIST libraries)
    list(APPEND libraries qmill::transforms qmill::driver qmill::runtime)
  endif()
  if(qmill::runtime IN_LIST libraries)
    list(APPEND libraries qmill::backends)
  endif()
  if(qmill::backends IN_LIST libraries OR qmill::transforms IN_LIST libraries)
    list(APPEND libraries qmill::analysis)
  endif()
  list(REMOVE_DUPLICATES libraries)
  target_link_libraries(${target} PRIVATE ${libraries})
  get_target_property(type qmill::ir TYPE)
  if(type STREQUAL "SHARED_LIBRARY")
    return()
  endif()
  # As options, because CMake repeats archives, and a repeated whole one clashes.
  foreach(library ${libraries})
    target_link_options(${target} PRIVATE
      "LINKER:--whole-archive,$<TARGET_FILE:${library}>,--no-whole-archive")
  endforeach()
  set_target_properties(${target} PROPERTIES ENABLE_EXPORTS ON)
endfunction()
