#!/usr/bin/env bash
# Tests the C++, C and Python interfaces under ASan, LSan and UBSan.
source "$(dirname "$0")/common.sh"

install_python
build_preset sanitize-shared library_test _core
build=build/sanitize-shared
$build/bin/library_test --gtest_brief=1

# Python is not built with ASan, and keeps some memory at exit on purpose. So a
# leak counts only if qmill's own code made it.
rm -f $build/asan.*
LD_PRELOAD="$(clang-19 -print-file-name="libclang_rt.asan-$(uname -m).so") libstdc++.so.6" \
  ASAN_OPTIONS=log_path=$PWD/$build/asan LSAN_OPTIONS=exitcode=0 PYTHONMALLOC=malloc \
  QMILL_BUILD=$build build/venv/bin/pytest -q tests/python/test_python.py \
  -k 'callback or error or threads or metric or pickles or plugin or array or form'
! grep -E 'ERROR: AddressSanitizer|qmill::' $build/asan.*
