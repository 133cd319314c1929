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
          # The oldest images, so that the binaries start on older C libraries.
          - { name: x86_64-unknown-linux-gnu, runner: ubuntu-22.04 }
          # Candle's GGUF kernels run only on the generation that they were built for.
          - { name: x86_64-unknown-linux-gnu-cuda, runner: ubuntu-22.04, capability: 80 }
          - { name: x86_64-unknown-linux-gnu-cuda-sm90, runner: ubuntu-22.04, capability: 90 }
          - { name: x86_64-unknown-linux-gnu-cuda-sm100, runner: ubuntu-22.04, capability: 100 }
          - { name: x86_64-unknown-linux-gnu-cuda-sm120, runner: ubuntu-22.04, capability: 120 }
          - { name: aarch64-unknown-linux-gnu, runner: ubuntu-22.04-arm }
          - { name: aarch64-apple-darwin, runner: macos-latest }
    runs-on: ${{ matrix.runner }}
    env:
      NAME: ${{ matrix.name }}
      CUDA_COMPUTE_CAP: ${{ matrix.capability }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: The tag must be the crate's version
        run: grep --quiet --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - if: matrix.capability
        uses: mamba-org/setup-micromamba@v2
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
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: cargo-latency-gate-*.tar.gz

  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum cargo-latency-gate-*.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes SHA256SUMS ./*.tar.gz
