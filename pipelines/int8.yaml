description: int8 activations and weights
plugins: [mla, ev]
for_decoders: decoder
passes:
  - simplify
  - scales-to-depthwise
  - calibrate: {method: mse}
  - equalize
  - quantize: {activations: int8}
  - hoist-requantize
  - fuse-requantize
  - partition: {backends: [mla, ev, cpu]}
