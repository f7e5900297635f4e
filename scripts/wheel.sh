#!/usr/bin/env bash
# Builds build/dist/qmill-*.whl, with the libraries that it needs inside.
source "$(dirname "$0")/common.sh"

install_packages "${BUILD_PACKAGES[@]}"
install_python
rm -rf build/dist build/wheel/*.whl
PATH=$PWD/build/venv/bin:$PATH
# With the flags of the preset `release`, ccache has most of it already.
pip wheel . --quiet --no-deps --no-build-isolation --wheel-dir build/wheel \
  -C build-dir=build/wheel -C cmake.define.QMILL_WERROR=ON \
  -C cmake.define.CMAKE_CXX_COMPILER_LAUNCHER=ccache \
  -C cmake.define.CMAKE_CXX_COMPILER=/usr/bin/c++
auditwheel repair --wheel-dir build/dist build/wheel/*.whl 2>build/wheel/audit.log ||
  { cat build/wheel/audit.log >&2; exit 1; }
ls -l build/dist/*.whl
