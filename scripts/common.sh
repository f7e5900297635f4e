# shellcheck shell=bash
# Shared by the other scripts, which source it. Leaves the shell in the
# repository's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Without these, ccache passes over all that uses a precompiled header, and
# shares nothing between checkouts.
export CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1
export CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime

BUILD_PACKAGES=(
  ccache cmake g++ lld ninja-build pkg-config
  flatbuffers-compiler libabsl-dev libbenchmark-dev libboost-dev libcli11-dev
  libflatbuffers-dev libgmock-dev libgtest-dev libhwy-dev libonnx-dev
  libexif-dev libprotobuf-dev libsndfile1-dev libspng-dev libstb-dev libtiff-dev
  libturbojpeg0-dev libwebp-dev
  libyaml-cpp-dev libzip-dev nlohmann-json3-dev zlib1g-dev ocl-icd-opencl-dev
)

# Installs those of the given Debian packages that are missing.
install_packages() {
  local package missing=() as_root=()
  for package in "$@"; do
    if [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]} > 0)) || return 0
  ((EUID == 0)) || as_root=(sudo)
  echo "Installing ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# With the Python package, once install_python has run.
configure_preset() {
  local python=()
  if cmp -s scripts/requirements.txt build/venv/requirements.txt; then
    python=(-DQMILL_BUILD_PYTHON=ON "-DPython_EXECUTABLE=$PWD/build/venv/bin/python")
  fi
  cmake --preset "$1" "${python[@]}" --log-level=WARNING >/dev/null
}

# build_preset PRESET [TARGET]... builds those targets, or all.
build_preset() {
  local preset=$1
  shift
  install_packages "${BUILD_PACKAGES[@]}"
  if [[ $preset != release && $preset != static ]]; then
    install_packages clang-19 libclang-rt-19-dev llvm-19
  fi
  configure_preset "$preset"
  cmake --build --preset "$preset" --parallel "$(nproc)" --target "${@:-all}"
}

# Puts the pinned Python packages into build/venv. With an argument such as
# -arm, puts those of requirements-arm.txt into build/venv-arm.
install_python() {
  local venv=build/venv${1:-} pins=scripts/requirements${1:-}.txt
  install_packages ca-certificates python3-dev python3-venv
  cmp -s "$pins" "$venv/requirements.txt" && return 0
  /usr/bin/python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet -r "$pins"
  cp "$pins" "$venv/requirements.txt"
}
