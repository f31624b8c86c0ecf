name: Cordon
description: Runs a script in a sandbox, and puts what it was refused on the job's page
inputs:
  run:
    description: The Bash script to confine. Without one, Cordon is only put on PATH for later steps
    default: ""
  policies:
    description: Presets or policy files besides `ci`, one on each line or with commas between them
    default: ""
  allow-domains:
    description: Hosts that the script may reach, likewise
    default: ""
  pass-env:
    description: Variables to pass on although they look like secrets, likewise
    default: ""
  fail-on:
    description: "`refusal`, the least severity that fails the step, or `never`"
    default: refusal
  working-directory:
    description: Where the script starts
    default: .
  release:
    description: The URL or folder of a release's files. By default, the release of the action's own version
    default: ""
outputs:
  result:
    description: What the script has written to $GITHUB_OUTPUT as `result`
    value: ${{ steps.run.outputs.result }}
  sarif:
    description: The path of a SARIF file with the refusals
    value: ${{ steps.report.outputs.sarif }}
  log:
    description: The path of the run's audit log, with an OCSF event on each line
    value: ${{ steps.report.outputs.log }}
runs:
  using: composite
  steps:
    - id: install
      shell: bash
      run: '"$GITHUB_ACTION_PATH/integrations/github/install"'
      env:
        RELEASE: ${{ inputs.release }}
        ACTION_REPOSITORY: ${{ github.action_repository }}
    - id: run
      if: inputs.run != ''
      shell: bash
      run: '"$GITHUB_ACTION_PATH/integrations/github/run"'
      working-directory: ${{ inputs.working-directory }}
      env:
        CORDON_LABEL: ${{ steps.install.outputs.label }}
        CORDON_SCRIPT: ${{ inputs.run }}
        CORDON_POLICIES: ${{ inputs.policies }}
        CORDON_DOMAINS: ${{ inputs.allow-domains }}
        CORDON_PASS_ENV: ${{ inputs.pass-env }}
        CORDON_FAIL_ON: ${{ inputs.fail-on }}
    - id: report
      if: always() && inputs.run != '' && steps.install.outcome == 'success'
      shell: bash
      run: '"$GITHUB_ACTION_PATH/integrations/github/report"'
      env:
        CORDON_LABEL: ${{ steps.install.outputs.label }}
