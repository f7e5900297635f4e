description: int8 with integer inputs and outputs, to export as TOSA
plugins: [mla, ev]
passes:
  - simplify
  - calibrate: {method: mse}
  - quantize: {activations: int8, io: integer}
  - hoist-requantize
  - fuse-requantize
  - partition: {backends: [mla, ev, cpu]}
