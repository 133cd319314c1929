#!/usr/bin/env bash
# Prints a hash of all that the gate is built from. A release publishes it, so that any ref with those sources can use its binaries.
set -euo pipefail
cd "$(dirname "$0")/.."

sum=(sha256sum)
command -v sha256sum >/dev/null || sum=(shasum -a 256)
find Cargo.toml Cargo.lock build.rs thresholds.schema.json src templates tracer python/latency_gate harness/LICENSE-MIT \
  {candle,core,harness}/{Cargo.toml,src} -type f ! -name '*.pyc' -exec "${sum[@]}" {} + | LC_ALL=C sort | "${sum[@]}" | cut -d' ' -f1
