description: int8 with integer inputs and outputs, for export -f tflite
passes:
  - simplify
  - absorb-transposes
  - simplify
  - drop-float-io
  - scales-to-depthwise
  - calibrate: {method: mse}
  - equalize
  - quantize: {activations: int8, io: integer, target_types: [int8, int16]}
  - hoist-requantize
  - fuse-requantize
  - match-tflite
