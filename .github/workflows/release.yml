# The action and cargo-binstall both find these archives by name.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { name: x86_64-unknown-linux-gnu, runner: ubuntu-24.04 }
          # Candle's GGUF kernels run only on the generation that they were built for.
          - { name: x86_64-unknown-linux-gnu-cuda, runner: ubuntu-24.04, capability: 80 }
          - { name: x86_64-unknown-linux-gnu-cuda-sm90, runner: ubuntu-24.04, capability: 90 }
          - { name: x86_64-unknown-linux-gnu-cuda-sm100, runner: ubuntu-24.04, capability: 100 }
          - { name: x86_64-unknown-linux-gnu-cuda-sm120, runner: ubuntu-24.04, capability: 120 }
          - { name: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm }
          - { name: aarch64-apple-darwin, runner: macos-latest }
    runs-on: ${{ matrix.runner }}
    # So that the binaries start on older C libraries than the runner's.
    container: ${{ startsWith(matrix.runner, 'ubuntu') && 'buildpack-deps:jammy' || '' }}
    defaults:
      run:
        shell: bash
    env:
      NAME: ${{ matrix.name }}
      CUDA_COMPUTE_CAP: ${{ matrix.capability }}
    steps:
      - uses: actions/checkout@v6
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
        uses: mamba-org/setup-micromamba@v3
      - name: Build
        run: |
          mkdir dist
          if [[ -n $CUDA_COMPUTE_CAP ]]; then
            .ci/cuda dist/cargo-latency-gate
          else
            cargo build --release --locked
            cp target/release/cargo-latency-gate dist/
          fi
          cp LICENSE-* dist/
          cd dist && tar -czf "../cargo-latency-gate-$NAME.tar.gz" -- *
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.name }}
          path: cargo-latency-gate-*.tar.gz

  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum cargo-latency-gate-*.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes SHA256SUMS ./*.tar.gz
