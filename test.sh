#!/usr/bin/env bash
# Installs what is missing, builds, and runs a suite. docs/development.md describes each.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
# shellcheck source=scripts/common.sh
source scripts/common.sh

TEST_PACKAGES=("${BUILD_PACKAGES[@]}" libgtest-dev libgmock-dev libbenchmark-dev libcpp-httplib-dev
  libboost-context-dev)

suite_unit() {
  need_packages "${TEST_PACKAGES[@]}"
  build test build
  ctest --preset test --parallel "$(job_count)" "$@"
}

suite_sanitize() {
  need_packages "${TEST_PACKAGES[@]}"
  build sanitize build/sanitize
  ctest --preset sanitize --parallel "$(job_count)" --exclude-regex '^(cuda|matrix)\.' "$@"
}

suite_cuda() {
  need_packages "${TEST_PACKAGES[@]}"
  build sanitize build/sanitize
  ctest --preset sanitize --parallel "$(job_count)" --tests-regex '^cuda\.' "$@"
}

suite_matrix() {
  need_packages "${TEST_PACKAGES[@]}"
  build sanitize build/sanitize
  ctest --preset sanitize --parallel "$(job_count)" --tests-regex '^matrix\.' "$@"
}

suite_properties() {
  need_packages "${TEST_PACKAGES[@]}"
  need_python properties tests/properties/requirements.txt
  build test build
  build/properties/bin/pytest --quiet tests/properties "$@"
}

# Makes the package in build/package, out of links to the sources and to the ordinary build.
build_package() {
  need_packages "${TEST_PACKAGES[@]}"
  need_python_headers
  need_python python-tests tests/python/requirements.txt
  build test build -DBURNISH_PYTHON=ON -DPython_EXECUTABLE="$ROOT/build/python-tests/bin/python"
  rm -rf build/package && mkdir build/package
  cp --recursive --symbolic-link "$ROOT/python/burnish" build/package
  ln --symbolic "$ROOT"/build/python/_native.*.so "$ROOT/build/burnish" build/package/burnish
  export PYTHONPATH=$ROOT/build/package
}

suite_python() {
  need_packages curl # for the guides
  build_package
  need_python lint-tools scripts/lint-requirements.txt
  build/lint-tools/bin/ruff check --quiet python examples tests/python
  build/lint-tools/bin/ruff format --check --quiet python examples tests/python
  PYTHONPATH='' MYPYPATH=python build/lint-tools/bin/mypy --no-error-summary \
    --python-executable build/python-tests/bin/python python/burnish python/build_backend.py examples
  CUDA_VISIBLE_DEVICES=-1 build/python-tests/bin/pytest --quiet --numprocesses "$(job_count)" --dist loadfile \
    tests/python tests/gpu/test_suite.py "$@"
}

suite_browser() {
  need_packages chromium chromium-driver
  build_package
  need_python browser tests/browser/requirements.txt
  PYTHONPATH=$PYTHONPATH:$ROOT/tests/python CUDA_VISIBLE_DEVICES=-1 build/browser/bin/pytest --quiet tests/browser "$@"
}

test_installed() {
  user/bin/pytest --quiet "$ROOT/tests/packages"
  user/bin/pytest --quiet --numprocesses "$(job_count)" --dist loadfile "$ROOT/tests/python" "$@"
}

# Installs Burnish as users do, from the wheel, from Git and from the archive, and tests each outside the checkout.
suite_wheel() {
  local folder cuda='12.8: sm_75, sm_80, sm_86, sm_87, sm_89, sm_90, sm_120'
  scripts/package.sh
  need_packages curl openssl
  need_python_headers
  folder=$(mktemp -d) && cd "$folder"
  python3 -m venv user
  user/bin/pip install --quiet --requirement "$ROOT/tests/python/requirements.txt"
  export CUDA_VISIBLE_DEVICES=-1 PYTHONPATH=$ROOT/tests/python

  tar --extract --strip-components 1 --one-top-level=archive --file "$ROOT"/build/dist/*.tar.gz
  BURNISH_EXPECTED_CUDA=$cuda BURNISH_PROGRAM=$folder/archive/bin/burnish user/bin/pytest --quiet "$ROOT/tests/packages"

  user/bin/pip install --quiet --no-index --find-links "$ROOT/build/dist" burnish
  BURNISH_EXPECTED_CUDA=$cuda test_installed "$@"

  # pip's clone has a new name each time, which ccache is told to overlook.
  user/bin/pip uninstall --quiet --yes burnish
  TMPDIR=$folder CCACHE_BASEDIR=$folder SKBUILD_BUILD_DIR=build CUDAARCHS=${CUDAARCHS:-native} \
    user/bin/pip install --quiet "git+file://$ROOT"
  test_installed "$@"
  rm -rf "$folder"
}

suite_cluster() {
  need_packages "${TEST_PACKAGES[@]}" openmpi-bin iproute2
  build_package
  # The tests on emulated GPUs use the build of `./test.sh cuda`, and skip without it.
  [[ ! -e build/sanitize/burnish ]] || build sanitize build/sanitize
  # Unpacked without root, Open MPI and PMIx must be told where their plug-ins are.
  local root=$LOCAL_PACKAGES/root
  if [[ -e $LOCAL_PACKAGES/have/openmpi-bin ]]; then
    PMIX_MCA_mca_base_component_path=$(echo "$root"/usr/lib/*/pmix2/lib/pmix)
    export OPAL_DESTDIR=$root PMIX_DESTDIR=$root PMIX_MCA_mca_base_component_path
  fi
  PATH=$PATH:$root/bin build/python-tests/bin/pytest --quiet -rsf tests/cluster "$@"
}

# Runs the fuzzers that are named, or all, one after another. What they find is kept in build/fuzz.
suite_fuzz() {
  local names=("$@") name
  need_packages "${BUILD_PACKAGES[@]}" clang-14 libclang-rt-14-dev
  need_python properties tests/properties/requirements.txt
  build fuzz build/fuzz
  build/properties/bin/python tests/fuzz/seeds.py build/fuzz/corpus
  ((${#names[@]} > 0)) || mapfile -t names < <(ls build/fuzz/corpus)
  for name in "${names[@]}"; do
    [[ -d build/fuzz/corpus/$name ]] || { say "There is no fuzzer '$name'. Choose from: $(cd build/fuzz/corpus && echo *)" && exit 2; }
    "build/fuzz/tests/fuzz/fuzz_$name" -max_total_time="${FUZZ_SECONDS:-300}" -max_len=16384 -timeout=60 \
      -malloc_limit_mb=600 -artifact_prefix="build/fuzz/$name-" "build/fuzz/corpus/$name" 2>"build/fuzz/$name.log" ||
      { tail -n 60 "build/fuzz/$name.log" >&2 && exit 1; }
    say "$name: $(tail -n 1 "build/fuzz/$name.log")"
  done
}

suite_gpu() {
  # shellcheck source=scripts/gpu.sh
  source scripts/gpu.sh
  case ${1:-} in
    pack) CUDAARCHS=${CUDAARCHS:-all} pack_gpu_kit ;;
    list | -h | --help) gpu_suite "$@" ;;
    *) test_on_gpu "$@" ;;
  esac
}

suite_toolkits() {
  # shellcheck source=scripts/gpu.sh
  source scripts/gpu.sh
  compile_with_each_toolkit
}

suite_lint() {
  need_packages "${TEST_PACKAGES[@]}" clang-format-14 shellcheck
  # From version 22 on it passes over the system's headers, and so takes a fraction of the time.
  local tidy=$ROOT/build/conda/clang-tools/bin/clang-tidy
  if ! need_conda clang-tools clang-tools=22.1.0 clang=22.1.0; then
    need_packages clang-tidy-14
    tidy=clang-tidy-14
  fi
  need_python_headers
  need_python lint-tools scripts/lint-requirements.txt
  find src python tests bench \( -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh' \) -exec clang-format-14 --dry-run --Werror {} +
  shellcheck --external-sources run.sh test.sh .ci/run scripts/*.sh
  build/lint-tools/bin/ruff check --quiet
  build/lint-tools/bin/ruff format --check --quiet
  build/lint-tools/bin/mypy --no-error-summary bench scripts
  cmake --preset lint -DPython_EXECUTABLE="$ROOT/build/lint-tools/bin/python" >/dev/null
  build/lint-tools/bin/python scripts/tidy.py "$tidy" build/lint "$(job_count)"
  say "lint: clean"
}

suite_peers() {
  need_packages "${TEST_PACKAGES[@]}"
  need_python peers tests/peers/requirements.txt
  { need_conda llama.cpp 'llama.cpp=9222=cpu*' && need_conda ollama 'ollama=0.24.0=cpu*'; } ||
    say "llama.cpp and Ollama come through micromamba, mamba or conda. The tests that use them will be skipped"
  build_package
  CUDA_VISIBLE_DEVICES=-1 build/peers/bin/pytest tests/peers "$@"
}

suite_trackers() {
  build_package
  need_python trackers tests/trackers/requirements.txt
  PYTHONPATH=$PYTHONPATH:$ROOT/tests/python CUDA_VISIBLE_DEVICES=-1 build/trackers/bin/pytest --quiet tests/trackers "$@"
}

suite_arm() {
  # shellcheck source=scripts/arm.sh
  source scripts/arm.sh
  test_on_arm "$@"
}

suite=${1:-unit}
if ! declare -F "suite_$suite" >/dev/null; then
  say "There is no suite '$suite'. Choose from: $(compgen -A function suite_ | sed 's/suite_//' | xargs)"
  exit 2
fi
"suite_$suite" "${@:2}"
