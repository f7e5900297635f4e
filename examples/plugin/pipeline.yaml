plugins: [acme, mla, ev]
passes:
  - simplify
  - acme-prune: {below: 0.01, operators: [acme.linear]}
  - calibrate
  - equalize
  - quantize
  - hoist-requantize
  - fuse-requantize
  - partition
