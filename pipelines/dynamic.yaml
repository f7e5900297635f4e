description: integer weights and products, float between the layers; needs no calibration data
for_decoders: decoder
passes:
  - simplify
  - rotate
  - quantize: {activations: float, weights: int8_pairs, row_scales: true, balanced_rounding: false}
