#!/usr/bin/env bash
# Gets exactly this action's version of the gate: its release binary, or else a cached build of this folder.
set -euo pipefail

fail() {
  echo "::error title=latency gate::$1"
  exit 3
}

sha256() {
  if command -v sha256sum >/dev/null; then sha256sum; else shasum -a 256; fi | cut -d' ' -f1
}

# Fails where there is no release binary that runs here. A wrong checksum ends the job.
download() {
  local target archive url
  [[ -n ${GATE_REPOSITORY:-} ]] || return 1
  case "$(uname -sm)" in
    "Linux x86_64") target=x86_64-unknown-linux-gnu ;;
    "Linux aarch64") target=aarch64-unknown-linux-gnu ;;
    "Darwin arm64") target=aarch64-apple-darwin ;;
    *) return 1 ;;
  esac
  # GGUF kernels run only on the generation that they were built for. Any other card gets its own build.
  case $flavour in
    slim) target=$target-slim ;;
    cuda | cuda-8[0-9]) target=$target-cuda ;;
    cuda-90 | cuda-100 | cuda-120) target=$target-cuda-sm$capability ;;
    cuda-*) return 1 ;;
  esac
  archive=cargo-latency-gate-$target.tar.gz
  url=$GITHUB_SERVER_URL/$GATE_REPOSITORY/releases/download/v$version
  fetch() { curl --fail --silent --location --retry 3 --max-time 600 --output "$scratch/$1" "$url/$1"; }
  # The ref may be the release's tag, its commit, or any other that has its sources.
  fetch SOURCES && [[ $(<"$scratch/SOURCES") == "$sources" ]] && fetch SHA256SUMS && fetch "$archive" || return 1
  # An Enterprise Server answers with its login page, and calls that a success.
  grep --quiet " $archive\$" "$scratch/SHA256SUMS" || return 1
  [[ $(od -An -N2 -tx1 "$scratch/$archive" | tr -d ' ') == 1f8b ]] || return 1
  grep --quiet --fixed-strings --line-regexp "$(sha256 <"$scratch/$archive")  $archive" "$scratch/SHA256SUMS" ||
    fail "$archive does not match its checksum; run the job again, or install the gate yourself and set the input 'binary'"
  tar -xzf "$scratch/$archive" -C "$scratch" cargo-latency-gate || return 1
  # It may need a newer C library or other CUDA libraries than this runner has.
  [[ $("$scratch/cargo-latency-gate" --version 2>/dev/null) == "cargo-latency-gate $version" ]]
}

build() {
  command -v cargo >/dev/null || fail "no release binary fits this runner, and it has no Rust to build one; install Rust, or set the input 'binary'"
  local options=(--release --locked --target-dir "$cache/target-$flavour") features=()
  if [[ $flavour == cuda* ]]; then
    command -v "${NVCC:-nvcc}" >/dev/null ||
      fail "the config runs a stock model on the GPU, no release binary starts here, and a build needs nvcc; install the CUDA toolkit, or give the model 'device: cpu'"
    # shellcheck source=action/cuda-version.sh
    . action/cuda-version.sh
    features=(--features cuda)
  fi
  [[ -n $capability ]] && export CUDA_COMPUTE_CAP=$capability
  [[ $flavour == slim ]] && features=(--no-default-features)
  # Cargo goes by file times, and would take another version's build for this one's.
  cargo clean --quiet "${options[@]}" --package cargo-latency-gate --package latency-gate-candle \
    --package latency-gate-core --package latency-gate-harness
  cargo build "${options[@]}" --package cargo-latency-gate ${features[@]+"${features[@]}"} ||
    fail "the gate did not build; see the errors above"
  cp "$cache/target-$flavour/release/cargo-latency-gate" "$scratch/"
}

find_config() {
  local folder config=${GATE_CONFIG:-thresholds.yaml}
  folder=$(cd "${GATE_DIRECTORY:-.}" && pwd)
  while [[ -z ${GATE_CONFIG:-} && ! -e $folder/$config && $folder != / ]]; do folder=$(dirname "$folder"); done
  [[ $config == /* ]] || config=$folder/$config
  echo "$config"
}

# count PATTERN FILE...: how often it stands outside comments.
count() {
  { cat "${@:2}" 2>/dev/null || true; } | sed -E 's/(^|[[:space:]])#.*//' | { grep -oE "$1" || true; } | wc -l
}

if [[ -n ${GATE_BINARY:-} ]]; then
  binary=$(command -v -- "$GATE_BINARY") || fail "the input 'binary' names no program"
  echo "binary=$(cd "$(dirname "$binary")" && pwd)/$(basename "$binary")" >>"$GITHUB_OUTPUT"
  exit
fi

# Only a stock model needs Candle in the gate, and only one that may run on a GPU needs CUDA.
[[ ${GATE_CUDA:=auto} =~ ^(auto|true|false)$ ]] || fail "the input 'cuda' must be auto, true or false"
config=$(find_config)
model='(^|[^[:alnum:]_-])candle["'\'']? *:'
# A baseline's recipe is replayed, although the config may have dropped it.
if [[ ${GATE_COMMAND:-check} =~ ^(merge|comment|record)$ ]] || (($(count "$model" "$config" "$(dirname "$config")"/baselines/*.json) == 0)); then
  flavour=slim
elif [[ $GATE_CUDA == true ]]; then
  flavour=cuda
elif [[ $GATE_CUDA == auto ]] && (($(count "$model" "$config") > $(count 'device["'\'']? *: *["'\'']?cpu' "$config"))) &&
  nvidia-smi --list-gpus >/dev/null 2>&1; then
  flavour=cuda
else
  flavour=cpu
fi

# Of the first card that the job may use, such as 90.
capability=
if [[ $flavour == cuda ]]; then
  card=${CUDA_VISIBLE_DEVICES:-0}
  for card in "${card%%,*}" 0; do
    [[ $(nvidia-smi --id="$card" --query-gpu=compute_cap --format=csv,noheader 2>/dev/null) =~ ^([0-9]+)\.([0-9])$ ]] || continue
    capability=${BASH_REMATCH[1]}${BASH_REMATCH[2]}
    flavour=cuda-$capability
    break
  done
fi

cache=${GATE_CACHE_DIR:-${RUNNER_TOOL_CACHE:-$HOME/.cache}/cargo-latency-gate}
mkdir -p "$cache"
cache=$(cd "$cache" && pwd)
cd "$(dirname "$0")/.."
version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml | head -n 1)
sources=$(bash action/sources.sh)
binary=$cache/$version-$flavour-${sources:0:16}/cargo-latency-gate

# Runners on one machine may share the cache.
exec 9>>"$cache/lock"
if command -v flock >/dev/null; then flock 9; fi
if [[ ! -x $binary ]]; then
  scratch=$(mktemp -d "$cache/incomplete.XXXXXX")
  trap 'rm -rf "$scratch"' EXIT
  download || build
  mkdir -p "$(dirname "$binary")"
  mv "$scratch/cargo-latency-gate" "$binary"
fi
echo "binary=$binary" >>"$GITHUB_OUTPUT"
