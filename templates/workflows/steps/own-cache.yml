      - name: Keep the builds of pull requests apart from those of merged code
        env:
          KIND: ${{ (github.event_name == 'pull_request' || github.event_name == 'merge_group') && 'proposed' || 'merged' }}
        run: echo "LATENCY_GATE_CACHE=$RUNNER_TOOL_CACHE/latency-gate-$KIND" >>"$GITHUB_ENV"
