# The plugin carries the text of its C kernels, to copy into what it writes.
set(kernels
  any_conv base binary conv depthwise filter library map matmul pool quantize
  reduce resize softmax softmax16 softmax8 stage window)
set(entries "")
foreach(kernel ${kernels})
  file(READ kernels/${kernel}.inc text)
  string(APPEND entries "{\"${kernel}\", R\"kernel(${text})kernel\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS kernels/${kernel}.inc)
endforeach()
file(CONFIGURE OUTPUT kernel_texts.inc CONTENT "@entries@" @ONLY)

qmill_add_bundled_plugin(cmsis_nn
  SOURCES
    builtin.cc builtin_layers.cc builtin_runs.cc layer.cc library.cc plain.cc plugin.cc
    definitions.cc program.cc project.cc routine.cc without_floats.cc
  USES qmill::ir qmill::analysis qmill::backends)
target_include_directories(qmill_plugin_cmsis_nn PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
