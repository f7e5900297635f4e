#!/usr/bin/env bash
# test_wheel.sh [REQUIREMENT]
# Installs a new wheel, or what pip is given, in a bare environment outside the
# checkout, and uses it with the build tree hidden.
source "$(dirname "$0")/common.sh"

root=$PWD
(($# > 0)) || scripts/wheel.sh
folder=$(mktemp -d)
trap 'rm -rf "$folder"; [[ ! -d $root/.hidden ]] || mv "$root/.hidden" "$root/build"' EXIT
/usr/bin/python3 -m venv "$folder/venv"
"$folder/venv/bin/pip" install --quiet "${1:-$(echo build/dist/*.whl)}"
cp -r examples/fashion_mnist tests/minimal_plugin tests/installed_package.py "$folder"
[[ ! -d build ]] || mv build .hidden
cd "$folder"
PATH=$folder/venv/bin:$PATH python -I installed_package.py
