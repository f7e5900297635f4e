description: int8 activations and weights (the default)
plugins: [mla, ev]
passes:
  - simplify
  - calibrate: {method: mse}
  - quantize: {activations: int8}
  - hoist-requantize
  - fuse-requantize
  - partition: {backends: [mla, ev, cpu]}
