set(QMILL_CMSIS_NN_DIR "" CACHE PATH
  "A prebuilt CMSIS-NN 7 for tests: Include/, and libcmsis-nn.a in cortex-m4/ and cortex-m55/")

add_executable(cortex_m_sweep sweep.cc)
qmill_set_options(cortex_m_sweep)
qmill_use_pch(cortex_m_sweep)
target_link_libraries(cortex_m_sweep PRIVATE qmill::ir)

# It loads every built-in pipeline.
add_dependencies(driver_test qmill_plugin_cmsis_nn)
