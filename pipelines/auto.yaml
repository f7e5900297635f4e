description: int8 where that is sound, else rotated and raised until it is (the default)
plugins: [mla, ev]
for_decoders: decoder
passes:
  - simplify
  - scales-to-depthwise
  - calibrate: {method: mse}
  - equalize
  - quantize: {activations: int8, sound_db: 22}
  - hoist-requantize
  - fuse-requantize
  - partition: {backends: [mla, ev, cpu]}
