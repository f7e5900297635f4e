# What Arm's Vela 5 compiles from TOSA for an Ethos-U55 or U65. Vela has no CPU
# fallback for TOSA, so all else must stay out of the regions. Use it with
#   -p tosa --set partition.mla.target=ethos-u
name: ethos-u
types: [int8, uint8, int16]
operators: [
  add, avg_pool, broadcast, clip, concat, conv2d, dense, matmul, max_pool,
  maximum, mean, minimum, mul, pad, prelu, reduce_max, reduce_min, requantize,
  rescale, reshape, resize, slice, softmax, sub, table, transpose,
]
eight_bit_only: [matmul, softmax, table]
int48_results: false
requantization: [double_round, single_round]
max_kernel: 64
max_stride: 3
transposed_strides: [2]
resize_repeats: [2, 4, 8]
max_pool_window: 8
max_channels: 65536
max_rank: 6
max_transpose_planes: 65536
positive_slice_steps: true
