#!/usr/bin/env bash
# Installs what is missing, builds qmill, and compiles, evaluates and times a
# small Fashion-MNIST classifier.
source "$(dirname "$0")/common.sh"

build_preset release qmill
example=examples/fashion_mnist
show() {
  printf '\n$ qmill %s\n' "$*"
  build/release/bin/qmill "$@"
}

show compile $example/model.onnx -c $example/calib.npz -o build/fashion.qm
show eval $example/model.onnx -d $example/eval.npz
show eval build/fashion.qm -d $example/eval.npz --against $example/model.onnx
show bench $example/model.onnx
show bench build/fashion.qm
