qmill_add_bundled_plugin(mla
  SOURCES mla/batch.cc mla/plugin.cc mla/program.cc mla/target.cc
  USES qmill::ir qmill::analysis qmill::backends)
qmill_add_data(targets mla/ethos-u.yaml mla/mla.yaml)

qmill_add_bundled_plugin(ev
  SOURCES ev/add_preprocessing.cc ev/plugin.cc ev/preprocess.cc ev/tessellate.cc
  USES qmill::ir qmill::backends)

add_subdirectory(cmsis_nn)
add_subdirectory(opencl)
