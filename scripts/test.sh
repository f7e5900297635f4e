#!/usr/bin/env bash
# Installs what is missing, builds everything, and runs the tests. Set
# QMILL_CORPUS to include those on real models.
source "$(dirname "$0")/common.sh"

install_packages libonnx-testdata
install_packages chromium fonts-dejavu-core
install_packages gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm
install_python
install_python -arm # Arm's TOSA tools need an older NumPy.
build_release
ctest --test-dir build/release --parallel "$(nproc)" --output-on-failure --progress
build/venv/bin/pytest -q -rs tests/python
