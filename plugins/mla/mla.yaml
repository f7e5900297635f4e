# The default target of the `mla` backend. Its limits follow SiMa.ai's published
# operator table. To describe another accelerator, copy this file and pass it as
#   --set partition.mla.target=my_npu.yaml
# A key that is left out sets no limit.
name: mla
types: [int8, uint8, int16, bfloat16]
operators: [
  abs, add, avg_pool, broadcast, clip, concat, conv2d, dense, exp, gather, gelu,
  gelu_tanh, hard_sigmoid, hard_swish, layer_norm, leaky_relu, matmul, max_pool,
  mean, mul, neg, pad, prelu, requantize, rescale, reshape, resize, sigmoid,
  silu, slice, softmax, sub, table, tanh, transpose,
]
requantization: [double_round, single_round, fractional_zero, arith_folded]
max_stride: 31
max_dilation: 63
max_pool_window: 127
channel_axis_only: [softmax]
keeps_batch_axis: [concat, transpose]
positive_slice_steps: true
