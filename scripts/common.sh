# shellcheck shell=bash
# Shared by run.sh and test.sh: installing what is missing, and building.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Without root, packages are unpacked here.
LOCAL_PACKAGES=$ROOT/build/packages

# shellcheck disable=SC2034  # used by the scripts that source this
BUILD_PACKAGES=(g++ make cmake ninja-build pkg-config ccache ca-certificates git libfmt-dev nlohmann-json3-dev
  libyaml-cpp-dev libpcre2-dev libutf8proc-dev libcurl4-openssl-dev libssl-dev libhwy-dev zlib1g-dev
  libzstd-dev libsnappy-dev libuchardet-dev libboost-dev libjpeg-dev libpng-dev libwebp-dev)

say() { printf '%s\n' "$*" >&2; }

is_installed() {
  [[ -e $LOCAL_PACKAGES/have/$1 || $(dpkg-query -W -f '${db:Status-Abbrev}' "$1" 2>/dev/null) == ii* ]] && return
  # Another flavour of libcurl serves as well, and apt would remove it to install ours.
  [[ $1 == libcurl4-openssl-dev ]] && pkg-config --exists libcurl 2>/dev/null
}

# An apt whose lists and downloads live in a folder of ours, and so needs no root.
private_apt() {
  local folder=$1
  shift
  mkdir -p "$folder/lists/partial" "$folder/archives/partial"
  apt-get -qq -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)" -o Dir::State::Lists="$folder/lists" \
    -o Dir::Cache="$folder" -o Dir::Cache::Archives="$folder/archives" "$@"
}

# Unpacks the downloaded packages of a private apt, and mends the links that expect to be installed.
unpack_packages() {
  local folder=$1 file link
  for file in "$folder"/archives/*.deb; do
    [[ -e $file ]] && dpkg -x "$file" "$folder/root" && rm "$file"
  done
  find "$folder/root" -xtype l | while read -r link; do
    file=$(realpath -ms "$(dirname "${link#"$folder/root"}")/$(readlink "$link")")
    [[ $(readlink "$link") == /* ]] && file=$(readlink "$link")
    if [[ -e $folder/root$file ]]; then ln -sfn "$folder/root$file" "$link"; else ln -sfn "$file" "$link"; fi
  done
}

install_without_root() {
  say "Unpacking $* into $LOCAL_PACKAGES, which needs no root"
  private_apt "$LOCAL_PACKAGES" update
  private_apt "$LOCAL_PACKAGES" install --yes --download-only --no-install-recommends "$@" >&2
  unpack_packages "$LOCAL_PACKAGES"
  # pkg-config files and linker scripts name /usr.
  local root=$LOCAL_PACKAGES/root
  find "$root" -name '*.pc' -type f -exec sed -i -E "s|=/usr|=$root/usr|" {} +
  find "$root" -name 'lib[cm].so' -type f -exec sed -i -E "s| (/usr/lib/[^ ]*\.a)| $root\1|g" {} +
  mkdir -p "$LOCAL_PACKAGES/have"
  (cd "$LOCAL_PACKAGES/have" && touch "$@")
}

use_local_packages() {
  local usr=$LOCAL_PACKAGES/root/usr system
  [[ -d $usr && $PATH != "$usr"* ]] || return 0
  system=$(uname -m)-linux-gnu
  export PATH=$usr/bin:$PATH
  export CMAKE_PREFIX_PATH=$usr${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
  export PKG_CONFIG_PATH=$usr/lib/$system/pkgconfig:$usr/share/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}
  export LIBRARY_PATH=$usr/lib/$system
  export LD_LIBRARY_PATH=$usr/lib/$system:$usr/lib:${usr%/usr}/lib/$system${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  # After the compiler's own headers, which reach the C library's by #include_next.
  local flags="-idirafter $usr/include/$system -idirafter $usr/include -B $usr/lib/$system"
  export CFLAGS="$flags ${CFLAGS:-}" CXXFLAGS="$flags ${CXXFLAGS:-}"
}

# Installs those of the Debian packages that are missing. With none missing it needs no network.
need_packages() {
  if ! command -v dpkg-query >/dev/null; then
    say "This is not Debian or Ubuntu, so nothing is installed. The build needs the equivalents of: $*"
    return
  fi
  use_local_packages
  local missing=() package as_root=(env DEBIAN_FRONTEND=noninteractive)
  for package in "$@"; do is_installed "$package" || missing+=("$package"); done
  ((${#missing[@]} > 0)) || return 0
  say "Installing ${missing[*]}"
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null || ! { sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; }; }; then
      install_without_root "${missing[@]}"
      use_local_packages
      return
    fi
    as_root=(sudo "${as_root[@]}")
  fi
  "${as_root[@]}" apt-get -qq update >&2 || say "Some package lists could not be updated; trying with the rest"
  "${as_root[@]}" apt-get -qq install --yes --no-install-recommends "${missing[@]}" >&2
}

# For pip, which brings CMake and Ninja, and should not change the system.
unpack_for_wheel() {
  export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(job_count)}
  command -v dpkg-query >/dev/null || return 0
  local missing=() package
  for package in "${BUILD_PACKAGES[@]}"; do
    [[ $package == lib* || $package == *-dev || $package == pkg-config ]] || continue
    is_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]} == 0)) || install_without_root "${missing[@]}"
  use_local_packages
}

# need_python NAME REQUIREMENTS makes the virtual environment build/NAME, once for each content of the file.
need_python() {
  local folder=$ROOT/build/$1 requirements=$ROOT/$2
  cmp -s "$requirements" "$folder/requirements.txt" && return
  python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv
  python3 -m venv "$folder"
  "$folder/bin/pip" install --quiet --requirement "$requirements"
  cp "$requirements" "$folder/requirements.txt"
}

need_python_headers() {
  python3 -c 'import ensurepip, os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null ||
    need_packages python3-dev python3-venv
}

# need_conda NAME PACKAGE... installs those from conda-forge into build/conda/NAME, unless they are there. Each
# NAME has a folder of its own, because llama.cpp and Ollama bring libraries of the same names. It fails if there
# is no client to do it with.
need_conda() {
  local name=$1 folder=$ROOT/build/conda/$1 client
  shift
  [[ $(cat "$folder/have" 2>/dev/null) == "$*" ]] && return
  client=$(command -v micromamba || command -v mamba || command -v conda) || return 1
  say "Installing $name"
  rm -rf "$folder"
  "$client" create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge "$@" >&2 &&
    echo "$*" >"$folder/have"
}

# A compiler takes up to a gigabyte, and small boards have more cores than that.
job_count() {
  awk -v cores="$(nproc)" '/MemAvailable/ { n = int($2 / 1048576); print (n < 1 ? 1 : n < cores ? n : cores) }' /proc/meminfo
}

# build PRESET FOLDER [CMAKE ARGUMENTS] configures, showing its output only on failure, and builds.
# Kernels are compiled for this machine's GPUs, unless CUDAARCHS says `all` or lists others.
build() {
  local preset=$1 folder=$ROOT/$2
  shift 2
  mkdir -p "$folder"
  if ! cmake -S "$ROOT" --preset "$preset" -DBURNISH_GPUS="${CUDAARCHS:-native}" "$@" >"$folder/configure.log" 2>&1; then
    cat "$folder/configure.log" >&2
    return 1
  fi
  sed -n 's/^-- \(No CUDA backend\)/\1/p' "$folder/configure.log" >&2
  (cd "$ROOT" && cmake --build --preset "$preset" --parallel "$(job_count)") | { grep --line-buffered -v -e 'Re-checking globbed' -e 'no work to do' || true; } >&2
}
