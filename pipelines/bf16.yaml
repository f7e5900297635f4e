description: bfloat16 activations and weights; needs no calibration data
plugins: [mla, ev]
passes:
  - simplify
  - quantize: {activations: bfloat16}
  - partition: {backends: [mla, ev, cpu]}
