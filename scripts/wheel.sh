#!/usr/bin/env bash
# Builds build/dist/qmill-*.whl, with the libraries that it needs inside.
source "$(dirname "$0")/common.sh"

install_packages "${BUILD_PACKAGES[@]}"
install_python
rm -rf build/dist build/wheel/*.whl
PATH=$PWD/build/venv/bin:$PATH
# With the flags of the preset `release`, ccache has most of it already.
SKBUILD_BUILD_DIR=build/wheel \
  CMAKE_ARGS="-DQMILL_WERROR=ON -DCMAKE_CXX_COMPILER_LAUNCHER=ccache" CXX=/usr/bin/c++ \
  pip wheel . --quiet --no-deps --no-build-isolation --wheel-dir build/wheel
auditwheel repair --wheel-dir build/dist build/wheel/*.whl 2>build/wheel/audit.log ||
  { cat build/wheel/audit.log >&2; exit 1; }
ls -l build/dist/*.whl
