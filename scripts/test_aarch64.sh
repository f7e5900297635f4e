#!/usr/bin/env bash
# Cross-compiles the kernel tests, and runs them under qemu-user on CPUs with
# i8mm, with only a dot product, and with neither.
source "$(dirname "$0")/common.sh"

install_packages "${BUILD_PACKAGES[@]}" g++-aarch64-linux-gnu qemu-user

# Installed through multiarch, some of these would remove the host's own.
root=$PWD/build/aarch64-root
if [[ ! -d $root/usr ]]; then
  mkdir -p "$root"/{lists/partial,packages}
  apt=(apt-get -qq -o "Dir::State::Lists=$root/lists" -o "Dir::Cache=$root/packages"
    -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o Dir::State::status=/dev/null -o APT::Sandbox::User=root)
  "${apt[@]}" update
  (cd "$root/packages" && "${apt[@]}" download libabsl-dev libabsl20220623 libgmock-dev \
    libgtest-dev libhwy-dev libhwy1)
  for package in "$root"/packages/*.deb; do dpkg -x "$package" "$root"; done
fi

cmake --preset aarch64 --log-level=WARNING >/dev/null
cmake --build build/aarch64 --parallel "$(nproc)"

# Runs the tests of one instruction set, and fails if the CPU does not offer it.
run() {
  qemu-aarch64 -cpu "$1" -L /usr/aarch64-linux-gnu \
    -E "LD_LIBRARY_PATH=$root/usr/lib/aarch64-linux-gnu" \
    build/aarch64/bin/kernels_test --gtest_brief=1 --gtest_filter="$2" | tee "build/aarch64/$1.log"
  ! grep -q 'PASSED.* 0 tests' "build/aarch64/$1.log"
}
{
  run cortex-a76 '*/Kernels.*Convolution*/neon_dot:*/Kernels.Dense/neon_dot'
  run max '*/Kernels.Convolution/neon_i8mm:*/Kernels.Dense/neon_i8mm'
} &
run cortex-a53 '*/Kernels.*/neon'
wait $!
