description: int8, with dense layers on the tiny accelerator
plugins: [tiny]
passes:
  - simplify
  - calibrate
  - quantize: {activations: int8}
  - hoist-requantize
  - fuse-requantize
  - partition: {backends: [tiny, cpu]}
