description: int8 with integer inputs and outputs, to export as C for Cortex-M
plugins: [cmsis_nn]
passes:
  - simplify
  - drop-float-io
  - scales-to-depthwise
  - calibrate: {method: mse}
  - equalize
  - quantize: {activations: int8, io: integer, target_types: [int8, int16, float]}
  - hoist-requantize
  - fuse-requantize
  - partition: {backends: [cmsis_nn, cpu]}
  - size-firmware
