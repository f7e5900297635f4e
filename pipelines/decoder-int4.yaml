description: the same with int4 weights, which stay packed in memory
passes:
  - simplify
  - pack-caches
  - pack-weights: {weights: int4}
