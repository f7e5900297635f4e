#!/usr/bin/env bash
# Checks formatting and lints. With arguments, runs clang-tidy on those files only.
source "$(dirname "$0")/common.sh"

install_packages "${BUILD_PACKAGES[@]}" clang-22 clang-format-19 clang-tidy-22 git
install_python
tracked() { git ls-files --cached --others --exclude-standard "$@" ':!tests/fixtures'; }

tracked -z '*.cc' '*.h' | xargs -0 clang-format-19 --dry-run --Werror
build/venv/bin/ruff format --check --quiet .
build/venv/bin/ruff check --quiet .
build/venv/bin/mypy

configure_preset lint
cmake --build build/lint --target qmill_schemas >/dev/null
if (($# == 0)); then
  mapfile -t sources < <(tracked '*.cc')
  set -- "${sources[@]}"
fi
build/venv/bin/python scripts/tidy.py build/lint "$@"
