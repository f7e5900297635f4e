plugins: [mla, ev]
passes:
  - simplify
  - calibrate: {method: minmax}
  - quantize: {activations: int8, weights: int8}
  - hoist-requantize
  - fuse-requantize
  - partition: {backends: [mla, ev, cpu]}
