# Both jobs need `cargo-latency-gate` on the runner's PATH.
.latency:
  stage: test
  tags: [__LABELS__]
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"

latency:
  extends: .latency
  timeout: 90 minutes
  interruptible: true
  variables:
    GIT_DEPTH: "0"
    CONFIG: __CONFIG__
  script:
    - cargo-latency-gate check --config "$CONFIG" --out latency-report.json
  after_script:
    - cargo-latency-gate report latency-report.json --format junit > latency-junit.xml
    - cargo-latency-gate report latency-report.json --html latency-report.html
  artifacts:
    when: always
    paths: [latency-report.json, latency-report.html]
    reports:
      junit: latency-junit.xml

# It runs none of the repository's code. Scope the variable GITLAB_TOKEN to its environment, so that no other job has it.
latency-note:
  extends: .latency
  needs: [latency]
  inherit: { default: false }
  when: always
  timeout: 10 minutes
  allow_failure: true
  environment: { name: latency-note, action: access }
  variables:
    GIT_STRATEGY: empty
  script:
    - cargo-latency-gate comment latency-report.json --page "$CI_JOB_URL/artifacts/file/latency-report.html"
  artifacts:
    paths: [latency-report.html]
