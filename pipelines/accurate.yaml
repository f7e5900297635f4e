description: int8 throughout, with each layer fitted to the float model; slower to compile
plugins: [mla, ev]
for_decoders: decoder
passes:
  - simplify
  - scales-to-depthwise
  - calibrate: {method: mse}
  - equalize
  - quantize: {activations: int8, fit_weights: true, check_fit: true}
  - hoist-requantize
  - fuse-requantize
  - partition: {backends: [mla, ev, cpu]}
