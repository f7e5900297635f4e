plugins: [acme, mla, ev]
passes:
  - simplify
  - acme-prune: {below: 0.01, operators: [dense]}
  - calibrate
  - quantize
  - hoist-requantize
  - fuse-requantize
  - partition
