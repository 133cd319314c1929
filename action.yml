name: Latency gate
description: Fails the build when a language model's decode loop gets slower, and comments on the pull request
branding:
  icon: clock
  color: red

inputs:
  command:
    description: "`check`, `bless`, `merge` (of shards' reports), `comment` (of a saved report) or `record` (of one, for `history`)"
    default: check
  config:
    description: The config, relative to the working directory. By default the nearest thresholds.yaml
  working-directory:
    description: Where the gate runs
    default: .
  manifest-path:
    description: The Cargo project to gate, if it is not the one around the config
  testbed:
    description: The class of machine, which names the baseline file. By default the GPU's or CPU's model
  strict:
    description: "`true` fails the job on an inconclusive verdict"
    default: "false"
  stored:
    description: "`true` compares with the baseline's stored numbers, without replaying it"
    default: "false"
  base:
    description: A branch, tag or commit to compare with, in place of the blessed one
  drift:
    description: "`fail` or `warn`, in place of the config's `drift`"
  shard:
    description: This job's share of the scenarios, such as `2/3`
  reason:
    description: For `bless`, why a slowdown is intended
  append:
    description: For `bless`, `true` adds the run to the baseline's earlier ones
    default: "false"
  reports:
    description: For `merge`, `comment` and `record`, a JSON report or a folder of them
  comment:
    description: When to start a comment on the pull request, `regression` (also on whatever a green build should not hide), `always` or `never`
    default: regression
  key:
    description: Tells this gate's comment from those of the repository's other gates
    default: default
  page-url:
    description: Where a later step puts the output `html`, for the comment to link to
  token:
    description: Used for the comment, and for nothing else
    default: ${{ github.token }}
  author:
    description: The login that `token` writes as, needed for a GitHub App's token
  cuda:
    description: Whether a stock model (`candle`) gets CUDA, `auto`, `true` or `false`. No other target needs it in the gate
    default: auto
  cache-dir:
    description: Where the installed gate is kept between runs. By default in the runner's tool cache
  binary:
    description: A gate that is already installed, to run in place of this action's own version

outputs:
  verdict:
    description: "`pass`, `inconclusive`, `regression` or `error`"
    value: ${{ steps.gate.outputs.verdict }}
  report:
    description: The path of the JSON report
    value: ${{ steps.gate.outputs.report }}
  markdown:
    description: The path of the Markdown report
    value: ${{ steps.gate.outputs.markdown }}
  html:
    description: The path of the HTML report, with its flame graph and table of kernels
    value: ${{ steps.gate.outputs.html }}
  junit:
    description: The path of the JUnit XML report
    value: ${{ steps.gate.outputs.junit }}

runs:
  using: composite
  steps:
    - name: Install the gate
      id: install
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/action/install.sh"
      env:
        GATE_BINARY: ${{ inputs.binary }}
        GATE_COMMAND: ${{ inputs.command }}
        GATE_CUDA: ${{ inputs.cuda }}
        GATE_CACHE_DIR: ${{ inputs.cache-dir }}
        GATE_REPOSITORY: ${{ github.action_repository }}
        GATE_CONFIG: ${{ inputs.config }}
        GATE_DIRECTORY: ${{ inputs.working-directory }}

    - name: Run the gate
      id: gate
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      run: exec bash "$GITHUB_ACTION_PATH/action/run.sh"
      env:
        GATE_BINARY: ${{ steps.install.outputs.binary }}
        GATE_COMMAND: ${{ inputs.command }}
        GATE_CONFIG: ${{ inputs.config }}
        GATE_MANIFEST_PATH: ${{ inputs.manifest-path }}
        GATE_TESTBED: ${{ inputs.testbed }}
        GATE_STRICT: ${{ inputs.strict }}
        GATE_STORED: ${{ inputs.stored }}
        GATE_BASE: ${{ inputs.base }}
        GATE_DRIFT: ${{ inputs.drift }}
        GATE_SHARD: ${{ inputs.shard }}
        GATE_REASON: ${{ inputs.reason }}
        GATE_APPEND: ${{ inputs.append }}
        GATE_REPORTS: ${{ inputs.reports }}
        GATE_KEY: ${{ inputs.key }}

    # The only step with the token. Whatever happens to the comment, the verdict stands.
    - name: Comment
      if: ${{ steps.gate.outputs.report != '' && inputs.shard == '' && inputs.comment != 'never' }}
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/action/comment.sh"
      env:
        GITHUB_TOKEN: ${{ inputs.token }}
        GATE_BINARY: ${{ steps.install.outputs.binary }}
        GATE_REPORT: ${{ steps.gate.outputs.report }}
        GATE_WHEN: ${{ inputs.comment }}
        GATE_KEY: ${{ inputs.key }}
        GATE_PAGE: ${{ inputs.page-url }}
        GATE_AUTHOR: ${{ inputs.author }}

    - name: Verdict
      shell: bash
      run: exit "${GATE_STATUS:-3}"
      env:
        GATE_STATUS: ${{ steps.gate.outputs.status }}
