# shellcheck shell=bash
# The `arm` suite: cross-builds everything for aarch64, and runs the tests under QEMU as a Jetson's kind of core.

ARM_PACKAGES=$ROOT/build/arm/packages

# Unpacked, never installed: installing arm64 libraries would upgrade the host's C library.
fetch_arm_libraries() {
  [[ -e $ARM_PACKAGES/wanted && $(<"$ARM_PACKAGES/wanted") == "${TEST_PACKAGES[*]}" ]] && return
  mkdir -p "$ARM_PACKAGES"
  : >"$ARM_PACKAGES/status"
  local apt=(private_apt "$ARM_PACKAGES" -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o Dir::State::status="$ARM_PACKAGES/status")
  local libraries
  mapfile -t libraries < <(printf '%s\n' "${TEST_PACKAGES[@]}" | grep -- '-dev$')
  "${apt[@]}" update
  "${apt[@]}" install --yes --download-only --no-install-recommends libc6-dev "${libraries[@]}"
  unpack_packages "$ARM_PACKAGES"
  echo "${TEST_PACKAGES[*]}" >"$ARM_PACKAGES/wanted"
}

test_on_arm() {
  need_packages cmake ninja-build pkg-config ccache g++-aarch64-linux-gnu qemu-user
  fetch_arm_libraries
  export PKG_CONFIG_SYSROOT_DIR=$ARM_PACKAGES/root
  export PKG_CONFIG_LIBDIR=$ARM_PACKAGES/root/usr/lib/aarch64-linux-gnu/pkgconfig:$ARM_PACKAGES/root/usr/share/pkgconfig
  build arm build/arm
  ctest --preset arm --parallel "$(job_count)" "$@"
  # A Jetson's cores have no bf16.
  qemu-aarch64 -cpu max -L "$ARM_PACKAGES/root" build/arm/tests/backends/backends_test --gtest_brief=1
}
