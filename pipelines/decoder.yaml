description: for a model with caches, 8-bit weights and caches, float between the layers
passes:
  - simplify
  - pack-caches
  - pack-weights: {weights: int8}
