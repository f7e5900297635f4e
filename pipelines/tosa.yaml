description: int8 with integer inputs and outputs, to export as TOSA
plugins: [mla, ev]
passes:
  - simplify
  - drop-float-io
  - scales-to-depthwise
  - calibrate: {method: mse}
  - equalize
  - quantize: {activations: int8, io: integer, target_types: [int8, int16]}
  - hoist-requantize
  - fuse-requantize
  - partition: {backends: [mla, ev, cpu]}
