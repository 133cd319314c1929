#!/usr/bin/env bash
# Keeps the pull request's comment up to date. Nothing here fails the job.
set -uo pipefail

log=$("$GATE_BINARY" comment "$GATE_REPORT" --color=never "--when=$GATE_WHEN" "--key=$GATE_KEY" \
  ${GATE_AUTHOR:+"--author=$GATE_AUTHOR"} ${GATE_PAGE:+"--page=$GATE_PAGE"} 2>&1)
status=$?
echo "$log"
if [[ $status != 0 || $log == *warning:* ]]; then
  echo "::warning title=latency gate::No comment was posted. The log says why, and the job summary has the report."
fi
