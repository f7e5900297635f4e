#!/usr/bin/env bash
# Installs the Debian packages that a build needs, such as that of `pip install`.
source "$(dirname "$0")/common.sh"

install_packages "${BUILD_PACKAGES[@]}" git python3-dev python3-venv
