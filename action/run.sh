#!/usr/bin/env bash
# Runs the gate and publishes its report. The gate's exit code is an output, so that the comment comes first.
set -euo pipefail

wrong_input() {
  echo "::error title=latency gate::$1"
  exit 2
}

# Adds --NAME=VALUE to the gate's arguments, unless the value is empty.
option() {
  [[ -z $2 ]] || arguments+=("--$1=$2")
}

switch() {
  case $2 in
    true | True | TRUE) arguments+=("--$1") ;;
    false | False | FALSE | "") ;;
    *) wrong_input "the input '$1' must be true or false" ;;
  esac
}

require_one_report() {
  [[ ${#given[@]} == 1 ]] || wrong_input "the input 'reports' must lead to exactly one JSON report"
}

folder=$(mktemp -d "${RUNNER_TEMP:-/tmp}/latency-gate.XXXXXX")
report=$folder/report.json
given=()
if [[ -e $GATE_REPORTS ]]; then
  [[ $GATE_REPORTS == /* ]] || GATE_REPORTS=$PWD/$GATE_REPORTS
  while IFS= read -r -d '' file; do given+=("$file"); done < <(find "$GATE_REPORTS" -type f -name '*.json' -print0)
fi

arguments=("$GATE_COMMAND")
option config "$GATE_CONFIG"
option manifest-path "$GATE_MANIFEST_PATH"
option testbed "$GATE_TESTBED"
case $GATE_COMMAND in
  check)
    switch strict "$GATE_STRICT"
    switch stored "$GATE_STORED"
    option base "$GATE_BASE"
    option drift "$GATE_DRIFT"
    option shard "$GATE_SHARD"
    option out "$report"
    ;;
  merge)
    switch strict "$GATE_STRICT"
    arguments+=("--out=$report" ${given[@]+"${given[@]}"})
    ;;
  bless)
    switch append "$GATE_APPEND"
    option reason "$GATE_REASON"
    ;;
  record)
    require_one_report
    arguments=(record --push "${given[0]}")
    ;;
  comment)
    require_one_report
    cp "${given[0]}" "$report"
    arguments=(report "$report")
    ;;
  *) wrong_input "the input 'command' must be check, bless, merge, comment or record" ;;
esac

# Builds print a pull request's text, in which the runner must not find commands.
resume=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
echo "::stop-commands::$resume"
status=0
"$GATE_BINARY" "${arguments[@]}" 2>&1 &
gate=$!
# The runner cancels a step by signalling this shell alone.
trap 'kill -TERM "$gate"; wait "$gate"; exit 3' INT TERM
wait "$gate" || status=$?
trap - INT TERM
printf '\n::%s::\n' "$resume"
echo "status=$status" >>"$GITHUB_OUTPUT"

[[ $GATE_COMMAND != bless && $GATE_COMMAND != record ]] || exit 0
if ! verdict=$("$GATE_BINARY" report "$report" --format verdict 2>/dev/null); then
  echo verdict=error >>"$GITHUB_OUTPUT"
  exit 0
fi
"$GATE_BINARY" report "$report" --format markdown | tee "$folder/report.md" >>"$GITHUB_STEP_SUMMARY"
"$GATE_BINARY" report "$report" --format junit >"$folder/junit.xml"
"$GATE_BINARY" report "$report" --format annotations
# An unzipped artifact goes by its file's name, and cannot be overwritten.
page=$folder/latency-report-${GATE_KEY//[^A-Za-z0-9._-]/-}${GATE_SHARD:+-${GATE_SHARD//[^0-9]/-}}-${GITHUB_RUN_ATTEMPT:-1}.html
if "$GATE_BINARY" report "$report" --html "$page"; then
  echo "html=$page" >>"$GITHUB_OUTPUT"
fi
printf '%s\n' "verdict=$verdict" "report=$report" "markdown=$folder/report.md" "junit=$folder/junit.xml" >>"$GITHUB_OUTPUT"
