      - name: Restore the sides' builds
        uses: actions/cache/restore@cdf6c1fa76f9f475f3d7449005a359c84ca0f306 # v5.0.3
        with:
          path: ~/.cache/cargo-latency-gate
          key: latency-builds-${{ runner.os }}-${{ runner.arch }}-${{ github.sha }}
          restore-keys: latency-builds-${{ runner.os }}-${{ runner.arch }}-
      - id: model
        name: Restore the model
        uses: actions/cache/restore@cdf6c1fa76f9f475f3d7449005a359c84ca0f306 # v5.0.3
        with:
          path: ~/.cache/huggingface/hub
          key: latency-model-${{ hashFiles(__CONFIG_IN_EXPRESSION__) }}
          restore-keys: latency-model-
