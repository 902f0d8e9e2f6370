# shellcheck shell=bash
# Sourced by the scripts beside it: finds what they need, and installs what is missing.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv
torch_version=2.11.0
cuda_toolkit_version=13.0.2 # the one that this torch is built on

say() { printf '==> %s\n' "$*" >&2; }
fail() {
  printf 'error: %s\n' "$*" >&2
  exit 2
}
have() { command -v "$1" >/dev/null; }
have_gpu() { [[ $(nvidia-smi -L 2>/dev/null) == *"GPU 0"* ]]; }
have_header() { c++ -std=c++20 -E -x c++ - <<<"#include <$1>" &>/dev/null; }

apt_install() {
  local as_root=()
  ((EUID == 0)) || as_root=(sudo)
  say "Installing with apt-get: $*"
  "${as_root[@]}" apt-get update -qq &&
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@" >/dev/null
}

# What nothing can be built without.
need_system_tools() {
  local missing=()
  have c++ || missing+=(g++)
  have git || missing+=(git)
  [[ -n ${OPENSSL_ROOT_DIR:-} ]] || have_header openssl/hmac.h || missing+=(libssl-dev)
  python3 -c 'import ensurepip' &>/dev/null || missing+=(python3-venv)
  ((${#missing[@]} == 0)) && return
  if ! have apt-get || ! apt_install "${missing[@]}"; then
    fail "install these, and run this again: ${missing[*]}"
  fi
}

# Root gets the system's packages. For anyone else, CMake downloads pinned releases.
offer_small_libraries() {
  ((EUID == 0)) && have apt-get || return 0
  local missing=()
  have_header nlohmann/json_fwd.hpp || missing+=(nlohmann-json3-dev)
  have_header cxxopts.hpp || missing+=(libcxxopts-dev)
  have_header boost/beast/version.hpp || missing+=(libboost-dev)
  have_header xxhash.h || missing+=(libxxhash-dev)
  have_header gmock/gmock.h || missing+=(libgtest-dev libgmock-dev)
  have ccache || missing+=(ccache)
  ((${#missing[@]} == 0)) || apt_install "${missing[@]}" || say "Going on without them"
}

# pip_install WHAT ARGUMENTS...
pip_install() {
  [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
  say "Downloading $1 into $venv"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "${@:2}"
}

# need_requirements FILE WHAT ARGUMENTS...: unless that very list has been installed.
need_requirements() {
  local installed=$venv/${1//\//-}
  cmp --silent "$root/$1" "$installed" && return
  pip_install "$2" --requirement "$root/$1" "${@:3}" && cp "$root/$1" "$installed"
}

# The clients and readers that the tests of whole jobs use. Without Chromium, its tests are skipped.
need_test_tools() {
  need_system_tools
  need_requirements tests/jobs/requirements.txt "pytest, transformers, Playwright and others (260 MB)"
  need_requirements tests/jobs/requirements-peft.txt "PEFT, TRL and bitsandbytes (50 MB)" --no-deps
  need_requirements tests/jobs/requirements-transformers4.txt "transformers 4 (15 MB)" \
    --no-deps --upgrade --target "$venv/transformers4"
  if ((EUID == 0)) && have apt-get && ! have chromium && ! have google-chrome; then
    apt_install chromium || say "Going on without it"
  fi
}

# Without them, their tests are skipped.
offer_cluster_tools() {
  ((EUID == 0)) && have apt-get || return 0
  local missing=()
  have ip || missing+=(iproute2)
  have mpirun || missing+=(openmpi-bin)
  have slurmctld && have slurmd && have sbatch || missing+=(slurmctld slurmd slurm-client)
  ((${#missing[@]} == 0)) || apt_install "${missing[@]}" || say "Going on without them"
}

need_cmake() {
  PATH=$PATH:$venv/bin
  local version
  version=$(cmake --version 2>/dev/null | sed -n '1s/.* //p') || true
  if ! sort --check=quiet --version-sort <<<"3.25"$'\n'"$version"; then
    PATH=$venv/bin:$PATH
    [[ -x $venv/bin/cmake ]] || pip_install "CMake (30 MB)" cmake
  fi
  have ninja || pip_install "Ninja (under 1 MB)" ninja
}

# find_torch LIBRARY: prints the folder of a torch of the pinned release that has that library.
find_torch() {
  local python found
  for python in "$venv/bin/python" python3; do
    found=$("$python" -c 'from importlib.metadata import distribution as d
print(d("torch").version.split("+")[0], d("torch").locate_file("torch"))' 2>/dev/null) || continue
    if [[ ${found%% *} == "$torch_version" && -e ${found#* }/lib/$1 ]]; then
      echo "${found#* }"
      return
    fi
  done
  return 1
}

find_nvcc() {
  command -v nvcc "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc" \
    "$venv"/lib/python*/site-packages/nvidia/cu13/bin/nvcc | grep --max-count=1 .
}

# need_torch ON|OFF: sets LIBTORCH_ROOT, unless the user has. ON asks for one with CUDA.
need_torch() {
  local library=libtorch_cpu.so
  [[ $1 == ON ]] && library=libtorch_cuda.so
  [[ -n ${LIBTORCH_ROOT:-} ]] || LIBTORCH_ROOT=$(find_torch $library) || true
  [[ -n $LIBTORCH_ROOT ]] && return

  if [[ $1 == OFF && -z $(find_nvcc) ]] && ! have_gpu; then
    pip_install "PyTorch $torch_version for CPUs (200 MB, from download.pytorch.org)" --retries 1 \
      --index-url https://download.pytorch.org/whl/cpu "torch==$torch_version" ||
      say "That failed; the wheel on PyPI will do too"
  elif find_torch libtorch_cpu.so | grep -qF "$venv/"; then
    "$venv/bin/python" -m pip uninstall --quiet --yes torch # pip would take it for the CUDA one
  fi
  find_torch $library >/dev/null ||
    pip_install "PyTorch $torch_version with its CUDA libraries (3 GB, from PyPI)" "torch==$torch_version"
  LIBTORCH_ROOT=$(find_torch $library) || fail "torch $torch_version has no $library on this platform"
}

# Sets CUDACXX, unless the user has.
need_nvcc() {
  if [[ -z ${CUDACXX:-} && -z $(find_nvcc) ]]; then
    pip_install "the CUDA compiler (200 MB, from PyPI)" \
      "cuda-toolkit[nvcc,nvvm,crt,cccl,cudart,cublas,cusparse,cusolver]==$cuda_toolkit_version"
    # The wheels lack the two names by which nvcc and CMake look for the runtime.
    local toolkit
    toolkit=$(dirname "$(find_nvcc)")/..
    ln -sfn lib "$toolkit/lib64"
    ln -sf libcudart.so.13 "$toolkit/lib/libcudart.so"
  fi
  CUDACXX=${CUDACXX:-$(find_nvcc)}
}

need_cudnn_frontend() {
  compgen -G "$venv/lib/python*/site-packages/include/cudnn_frontend.h" >/dev/null ||
    pip_install "cuDNN's C++ headers (3 MB, from PyPI)" --no-deps nvidia-cudnn-frontend==1.18.0
}

# configure FOLDER ON|OFF [CMAKE ARGUMENTS...]
configure() {
  need_system_tools
  offer_small_libraries
  need_cmake
  need_torch "$2"
  local options=("-DBRAID_CUDA=$2" "-DLIBTORCH_ROOT=$LIBTORCH_ROOT" "-DBRAID_WERROR=${BRAID_WERROR:-OFF}")
  if [[ $2 == ON ]]; then
    need_nvcc
    need_cudnn_frontend
    options+=("-DCMAKE_CUDA_COMPILER=$CUDACXX")
  fi
  if have ccache; then
    export CCACHE_BASEDIR=$root # so that build folders share the cache
    export CMAKE_CXX_COMPILER_LAUNCHER=ccache CMAKE_CUDA_COMPILER_LAUNCHER=ccache
  fi
  CMAKE_GENERATOR=Ninja cmake -S "$root" -B "$1" "${options[@]}" "${@:3}"
}

# build TARGETS...: in $build_folder, with CUDA if there is a GPU or BRAID_CUDA asks for it.
build_folder=${BRAID_BUILD_DIR:-$root/build}
build() {
  local cuda
  case ${BRAID_CUDA:-AUTO} in
    [Oo][Nn] | 1) cuda=ON ;;
    [Oo][Ff][Ff] | 0) cuda=OFF ;;
    AUTO | auto) if have_gpu; then cuda=ON; else cuda=OFF; fi ;;
    *) fail "BRAID_CUDA is '$BRAID_CUDA', but must be ON, OFF or AUTO" ;;
  esac
  configure "$build_folder" $cuda
  need_requirements scripts/requirements.txt "tokenizers, pyarrow and others (90 MB)" ||
    say "Going on without them: only prepared data and token ids will work"
  say "Building, with CUDA $cuda"
  cmake --build "$build_folder" --parallel "$(nproc)" --target "$@"
}
