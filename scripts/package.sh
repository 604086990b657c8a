#!/usr/bin/env bash
# Makes the wheels and the archive of the program for this kind of machine, in build/dist. See docs/installing.md.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# shellcheck source=scripts/common.sh
source scripts/common.sh

WORK=$ROOT/build/packaging

# Each prepare_ function sets PYTHONS, to build a wheel for each, and the conda ENVIRONMENTS that hold the libraries.
prepare_x86_64() {
  local conda=$ROOT/build/conda version
  command -v micromamba >/dev/null || { say "Install micromamba, which brings the compilers and libraries" && exit 3; }
  need_packages ccache
  need_conda package-compilers gxx_impl_linux-64=12 sysroot_linux-64=2.28 cuda-nvcc-impl=12.8 libcublas-dev=12.8 \
    cmake ninja pkg-config
  # OpenSSL and Kerberos read settings below their prefix, so it must be no folder that a user could make.
  # From 8.21 on, libcurl brings ICU, which needs a newer libstdc++ than manylinux_2_28 has.
  need_conda package-libraries --relocate-prefix /nonexistent fmt=9 nlohmann_json=3.11 libhwy=1.1 libboost-devel=1.82 \
    'libcurl<8.21' yaml-cpp-static openssl pcre2 libutf8proc zlib zstd snappy uchardet libjpeg-turbo libpng libwebp-base
  sed --in-place "s|/nonexistent|$conda/package-libraries|" "$conda"/package-libraries/lib/pkgconfig/*.pc
  PYTHONS=()
  for version in 3.10 3.11 3.12; do
    need_conda "package-python$version" "python=$version" pip
    PYTHONS+=("$conda/package-python$version/bin/python")
  done
  ENVIRONMENTS=("$conda/package-libraries" "$conda/package-compilers")
  unset CPATH LIBRARY_PATH LD_LIBRARY_PATH PKG_CONFIG_PATH CMAKE_PREFIX_PATH CFLAGS CXXFLAGS LDFLAGS CUDAHOSTCXX
  export PATH=$conda/package-compilers/bin:$PATH CMAKE_TOOLCHAIN_FILE=$ROOT/cmake/ManylinuxToolchain.cmake
  export AUDITWHEEL_PLAT=manylinux_2_28_x86_64 CUDAARCHS=all
}

# On the Jetson itself, with JetPack's compilers and libraries: its CUDA runtime is not that of other Arm machines.
prepare_aarch64() {
  need_packages "${BUILD_PACKAGES[@]}"
  need_python_headers
  PYTHONS=("$WORK/tools/bin/python")
  ENVIRONMENTS=()
  export AUDITWHEEL_PLAT=manylinux_2_35_aarch64 CUDAARCHS=87
}

# From Python 3.12 on, one wheel serves every later version too. pip's own nanobind would lie in a new folder each
# time, which defeats ccache.
build_wheel() {
  say "Building the wheel for $("$1" --version)"
  CXXFLAGS="${CXXFLAGS:-} -ffile-prefix-map=$ROOT=." CCACHE_BASEDIR=$ROOT CMAKE_BUILD_PARALLEL_LEVEL=$(job_count) \
    "$1" -m pip wheel --quiet --no-deps --wheel-dir "$WORK/wheels" . \
    --config-settings build-dir="$WORK/cmake" --config-settings wheel.py-api=cp312 \
    --config-settings cmake.define.nanobind_DIR="$("$WORK/tools/bin/python" -m nanobind --cmake_dir)" \
    --config-settings cmake.define.BURNISH_CUDA=on --config-settings cmake.define.BURNISH_CUDA_LIBRARY_FOLDER=
}

"prepare_$(uname -m)"
need_python packaging/tools scripts/package-requirements.txt
rm -rf "$WORK/wheels" build/dist
for python in "${PYTHONS[@]}"; do
  rm -rf "$WORK/cmake"
  build_wheel "$python"
done
"$WORK/tools/bin/python" scripts/package_finish.py "$WORK/wheels" build/dist "$AUDITWHEEL_PLAT" "${ENVIRONMENTS[@]}"
