# The action and cargo-binstall both find these archives by name.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  # With it, `init` names this commit for the harness, in place of copying that.
  LATENCY_GATE_SOURCE: git+${{ github.server_url }}/${{ github.repository }}#${{ github.sha }}

jobs:
  # The wheel, and its binary as the slim archive.
  slim:
    strategy:
      matrix:
        include:
          - { name: x86_64-unknown-linux-gnu, runner: ubuntu-24.04 }
          - { name: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm }
          - { name: aarch64-apple-darwin, runner: macos-latest }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      NAME: ${{ matrix.name }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: PyO3/maturin-action@04ac600d27cdf7a9a280dadf7147097c42b757ad # v1
        with:
          args: --release --out wheels
          manylinux: "2_28"
          docker-options: --env LATENCY_GATE_SOURCE
          sccache: false
      - name: Pack
        run: |
          mkdir dist && cp LICENSE-* dist/ && cp wheels/*.whl .
          unzip -j wheels/*.whl '*/scripts/cargo-latency-gate' -d dist && chmod +x dist/cargo-latency-gate
          cd dist && tar -czf "../cargo-latency-gate-$NAME-slim.tar.gz" -- *
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: ${{ matrix.name }}-slim
          path: |
            *.tar.gz
            *.whl

  build:
    strategy:
      matrix:
        include:
          - { name: x86_64-unknown-linux-gnu, runner: ubuntu-24.04 }
          - { name: x86_64-unknown-linux-gnu-static, runner: ubuntu-24.04 }
          # Candle's GGUF kernels run only on the generation that they were built for.
          - { name: x86_64-unknown-linux-gnu-cuda, runner: ubuntu-24.04, capability: 80 }
          - { name: x86_64-unknown-linux-gnu-cuda-sm90, runner: ubuntu-24.04, capability: 90 }
          - { name: x86_64-unknown-linux-gnu-cuda-sm100, runner: ubuntu-24.04, capability: 100 }
          - { name: x86_64-unknown-linux-gnu-cuda-sm120, runner: ubuntu-24.04, capability: 120 }
          - { name: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm }
          - { name: aarch64-apple-darwin, runner: macos-latest }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    # So that the binaries start on older C libraries than the runner's.
    container: ${{ startsWith(matrix.runner, 'ubuntu') && 'buildpack-deps:jammy' || '' }}
    defaults:
      run:
        shell: bash
    env:
      NAME: ${{ matrix.name }}
      CUDA_COMPUTE_CAP: ${{ matrix.capability }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - name: The tag must be the crate's version
        run: grep --quiet --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - name: Install Rust
        if: runner.os == 'Linux'
        run: |
          curl --proto '=https' --fail --silent --show-error https://sh.rustup.rs | sh -s -- -y --profile minimal
          echo "$HOME/.cargo/bin" >>"$GITHUB_PATH"
      - if: matrix.capability
        uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3
      - name: Build
        run: |
          mkdir dist
          if [[ -n $CUDA_COMPUTE_CAP ]]; then
            .ci/cuda dist/cargo-latency-gate
          elif [[ $NAME == *-static ]]; then
            RUSTFLAGS=-Ctarget-feature=+crt-static cargo build --release --locked --no-default-features --target "${NAME%-static}"
            cp "target/${NAME%-static}/release/cargo-latency-gate" dist/
          else
            cargo build --release --locked
            cp target/release/cargo-latency-gate dist/
          fi
          cp LICENSE-* dist/
          cd dist && tar -czf "../cargo-latency-gate-$NAME.tar.gz" -- *
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: ${{ matrix.name }}
          path: cargo-latency-gate-*.tar.gz

  publish:
    needs: [slim, build]
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: write # for the release
      id-token: write # to sign the attestations
      attestations: write # to store them
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          path: dist
          merge-multiple: true
      - run: |
          action/sources.sh >dist/SOURCES
          cd dist && sha256sum -- *.tar.gz *.whl >SHA256SUMS
      - uses: actions/attest-build-provenance@a2bbfa25375fe432b6a289bc6b6cd05ecd0c4c32 # v4.1.0
        with:
          subject-checksums: dist/SHA256SUMS
      - env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes dist/*
