description: int4 weights, stored packed, and int8 activations
plugins: [mla, ev]
for_decoders: decoder-int4
passes:
  - simplify
  - scales-to-depthwise
  - calibrate: {method: mse}
  - equalize
  - quantize: {activations: int8, weights: int4, fit_weights: true}
  - hoist-requantize
  - fuse-requantize
  - partition: {backends: [mla, ev, cpu]}
