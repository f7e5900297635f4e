description: int16 activations, int8 weights and 48-bit sums
plugins: [mla, ev]
passes:
  - simplify
  - calibrate: {method: mse}
  - quantize: {activations: int16}
  - hoist-requantize
  - fuse-requantize
  - partition: {backends: [mla, ev, cpu]}
