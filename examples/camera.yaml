# Compiles an ImageNet classifier so that it takes a 640x480 NV12 camera frame.
# Calibrate it on what the float model takes, for example:
#   qmill compile model.onnx -p examples/camera.yaml -c photos/ --resize crop \
#     --mean 123.675,116.28,103.53 --std 58.395,57.12,57.375 -o camera.qm
plugins: [mla, ev]
passes:
  - simplify
  - calibrate
  - quantize
  - hoist-requantize
  - fuse-requantize
  - add-preprocessing:
      format: nv12
      width: 640
      height: 480
      resize: crop
      mean: [123.675, 116.28, 103.53]
      std: [58.395, 57.12, 57.375]
  - partition: {backends: [mla, ev, cpu]}
