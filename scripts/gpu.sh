# shellcheck shell=bash
# The suites that need NVIDIA's own tools: `gpu` on a real one, and `toolkits`, which only compiles.

GPU_KIT=$ROOT/build/gpu-kit.tar.gz
GPU_KIT_MOST_MIB=50

# Of what is compiled, so that a script can be edited without a rebuild.
kit_fingerprint() {
  {
    find CMakeLists.txt CMakePresets.json cmake conf src -type f -print0
    find tests -type f \( -name '*.cpp' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh' -o -name CMakeLists.txt \) -print0
  } | LC_ALL=C sort -z | xargs -0 cat | sha256sum
}

# A program, the libraries that a bare machine lacks, and a script that starts it with them. That machine brings
# the driver, cuBLAS, and C and C++ libraries no older than this one's.
add_to_kit() {
  local kit=$1 program=$2 name=${2##*/}
  strip -o "$kit/lib/$name" "$program"
  ldd "$program" | awk '/=> \// && !/lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+)\.so/ { print $3 }' | xargs -r cp -Lt "$kit/lib"
  # shellcheck disable=SC2016  # for the script to expand
  printf '%s\n' '#!/bin/sh' 'lib=$(dirname "$0")/../lib' \
    'LD_LIBRARY_PATH=$lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} exec "$lib/${0##*/}" "$@"' >"$kit/bin/$name"
  chmod +x "$kit/bin/$name"
}

# The CPU's tests never load their copy of the kernels, which is compressed already and would fill the archive.
blank_gpu_code() {
  local section=$1.section size
  objcopy --output-target binary --only-section .nv_fatbin "$1" "$section"
  size=$(stat --format %s "$section")
  head --bytes "$size" /dev/zero >"$section"
  objcopy --update-section ".nv_fatbin=$section" "$1"
  rm "$section"
}

# An archive that is too large, or half written, never takes the place of the last one.
archive_kit() {
  local draft=$GPU_KIT.draft mib
  tar -C "$ROOT/build" --exclude __pycache__ --owner 0 --group 0 -czf "$draft" gpu-kit
  mib=$(du --apparent-size --block-size 1M "$draft" | cut -f1)
  if ((mib > GPU_KIT_MOST_MIB)); then
    rm "$draft"
    say "The kit would take $mib MiB, and the limit is $GPU_KIT_MOST_MIB. CUDAARCHS can name fewer architectures"
    exit 1
  fi
  mv "$draft" "$GPU_KIT"
  say "Packed $GPU_KIT ($mib MiB)"
}

pack_gpu_kit() {
  local kit=$ROOT/build/gpu-kit program module fingerprint
  fingerprint=$(kit_fingerprint)
  need_packages "${TEST_PACKAGES[@]}"
  build test build
  ! grep -q 'No CUDA backend' build/configure.log || { say "This build has no CUDA backend to test" && exit 3; }
  rm -rf "$kit" && mkdir -p "$kit"/{bin,lib,bench,tests}
  for program in burnish tests/cuda/cuda_test; do add_to_kit "$kit" "build/$program"; done
  for module in backends commands cli; do  # the CPU's tests, for a rehearsal
    add_to_kit "$kit" "build/tests/$module/${module}_test"
    blank_gpu_code "$kit/lib/${module}_test"
  done
  cp pyproject.toml "$kit"
  cp bench/*.py "$kit/bench"
  cp -r tests/{fixtures,gpu,peers} "$kit/tests"
  cp docs/gpu-testing.md "$kit/README.md"
  # shellcheck disable=SC2016  # for the script to expand
  printf '%s\n' '#!/bin/sh' 'exec "${PYTHON:-python3}" "$(dirname "$0")/tests/gpu/suite.py" "$@"' >"$kit/run"
  chmod +x "$kit/run"
  echo "$fingerprint" >"$kit/fingerprint"
  { git describe --always --dirty 2>/dev/null || echo "an unknown commit"; } >"$kit/commit"
  archive_kit
}

# Asks only for the small files that name a release, and gives up after a few seconds.
apt_is_reachable() {
  local folder found
  folder=$(mktemp -d) && mkdir "$folder/partial"
  timeout 8 apt-get -qq update -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)" -o Dir::State::Lists="$folder" \
    -o Dir::Cache="$folder" -o Acquire::Retries=0 -o Acquire::Languages=none \
    -o Acquire::IndexTargets::deb::Packages::DefaultEnabled=false &>/dev/null
  found=$(find "$folder" -maxdepth 1 -name '*Release')
  rm -rf "$folder"
  [[ $found ]]
}

# Prints nothing if the kit can be built here.
why_kit_cannot_be_built() {
  local package
  if ! PATH=$PATH:${CUDA_HOME:-}/bin:${CUDA_PATH:-}/bin:/usr/local/cuda/bin:/opt/cuda/bin command -v "${CUDACXX:-nvcc}" >/dev/null; then
    echo "there is no nvcc"
  elif ! command -v dpkg-query >/dev/null; then
    command -v cmake >/dev/null || echo "there is no CMake"
  else
    for package in "${TEST_PACKAGES[@]}"; do
      is_installed "$package" && continue
      apt_is_reachable || echo "packages such as $package are missing, and apt reaches no server"
      break
    done
  fi
}

gpu_suite() { "${PYTHON:-python3}" tests/gpu/suite.py "$@"; }

# Leaves in build/gpu-kit the programs of these sources or, where they cannot be built, those that were brought.
prepare_gpu_kit() {
  local obstacle
  if [[ ! -f $GPU_KIT || $(tar -xOzf "$GPU_KIT" gpu-kit/fingerprint) != "$(kit_fingerprint)" ]]; then
    obstacle=$(why_kit_cannot_be_built)
    if [[ -z $obstacle ]]; then
      [[ ! -f $GPU_KIT ]] || say "The kit's programs were built from other C++ sources, so they are built again"
      pack_gpu_kit
      return
    elif [[ ! -f $GPU_KIT ]]; then
      say "There is no kit, and none can be built here: $obstacle."
      say "On a machine with a network, the CUDA toolkit and the same kind of processor, run './test.sh gpu pack'."
      say "Copy its build/gpu-kit.tar.gz to $GPU_KIT, and run this again."
      exit 3
    fi
    say "The kit's programs were built from other C++ sources. They are used as they are, because $obstacle"
  fi
  rm -rf build/gpu-kit
  tar -C build --no-same-owner -xzf "$GPU_KIT"
  [[ -z ${obstacle:-} ]] || sed -i 's/$/, and not of the checkout'\''s C++ sources/' build/gpu-kit/commit
}

test_on_gpu() {
  gpu_suite --only-check-arguments "$@"
  prepare_gpu_kit
  [[ -d ${OUT:-} ]] || export OUT=$ROOT/build
  exec "${PYTHON:-python3}" tests/gpu/suite.py --kit build/gpu-kit "$@"
}

# For every architecture, with warnings and register spills as errors.
compile_with() {
  local folder=$ROOT/build/toolkits/$1 cmake=$2 target=$3
  "$cmake" --preset release -B "$folder" -DBURNISH_CUDA=on -DBURNISH_GPUS=all -DBURNISH_WERROR=ON "${@:4}" >/dev/null
  "$cmake" --build "$folder" --parallel "$(job_count)" --target "$target"
}

compile_with_each_toolkit() {
  local jetpack=$ROOT/build/toolkits/jetpack-tools
  need_packages "${BUILD_PACKAGES[@]}" g++-11
  compile_with system cmake burnish_cuda_kernels
  [[ -x $jetpack/bin/nvcc ]] ||
    micromamba create --quiet --yes --prefix "$jetpack" --channel conda-forge cuda-nvcc-impl=12.6 libcublas-dev=12.6 cmake=3.22
  CUDACXX=$jetpack/bin/nvcc CC=gcc-11 CXX=g++-11 compile_with jetpack "$jetpack/bin/cmake" burnish \
    -DCMAKE_IGNORE_PATH="$jetpack/lib;$jetpack/include;$jetpack"
  build/toolkits/jetpack/burnish doctor
}
