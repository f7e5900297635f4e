#!/usr/bin/env bash
# test.sh [PRESET] [PYTEST ARGUMENT]...
# Installs what is missing, builds a preset (release by default), and runs the
# tests. Set QMILL_CORPUS to include those on real models.
source "$(dirname "$0")/common.sh"

preset=${1:-release}
install_packages chromium fonts-dejavu-core pocl-opencl-icd
install_packages gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm
install_packages dpkg-dev file git
install_python
install_python -arm # Arm's TOSA tools need an older NumPy.
build_preset "$preset"
ctest --test-dir "build/$preset" --parallel "$(nproc)" --output-on-failure --progress
export LSAN_OPTIONS=suppressions=$PWD/tests/leaks.supp:print_suppressions=0
QMILL_BUILD=build/$preset build/venv/bin/pytest -q -rs "${@:2}"
