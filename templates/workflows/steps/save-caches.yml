      # Only merged code writes the caches, so a pull request's files serve no other run.
      - if: ${{ !cancelled() && github.event_name == 'push' }}
        uses: actions/cache/save@cdf6c1fa76f9f475f3d7449005a359c84ca0f306 # v5.0.3
        with:
          path: ~/.cache/cargo-latency-gate
          key: latency-builds-${{ runner.os }}-${{ runner.arch }}-${{ github.sha }}
      - if: ${{ !cancelled() && github.event_name == 'push' && steps.model.outputs.cache-hit != 'true' }}
        uses: actions/cache/save@cdf6c1fa76f9f475f3d7449005a359c84ca0f306 # v5.0.3
        with:
          path: ~/.cache/huggingface/hub
          key: ${{ steps.model.outputs.cache-primary-key }}
