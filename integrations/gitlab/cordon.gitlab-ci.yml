# A job that extends `.cordon` can put `confined` before any command of its script. Set
# CORDON_RELEASE to the URL of a release's files, unless the image has Cordon already.
#
# CORDON_FAIL_ON is `refusal`, the least severity that fails the job, or `never`. Its default is not
# under `variables`, where it would override the pipeline's own value.
.cordon:
  before_script:
    - |
      if ! command -v cordon >/dev/null; then
        installer=$(curl -fsSL "${CORDON_RELEASE:?set it to the URL of a release}/install.sh")
        RELEASE=$CORDON_RELEASE PREFIX=$HOME/.local sh -c "$installer"
        PATH=$PATH:$HOME/.local/bin
      fi
      # The report is written unconfined, so no link may wait in its place.
      rm -rf "$CI_PROJECT_DIR/cordon-report" && mkdir "$CI_PROJECT_DIR/cordon-report"
      confined() {
        [ "${CORDON_FAIL_ON-}" = never ] || set -- --fail-on "${CORDON_FAIL_ON:-refusal}" "$@"
        cordon run --policy ci --label "step=$CI_JOB_ID" --deny-write "$CI_PROJECT_DIR/cordon-report" "$@"
      }
  after_script:
    - |
      PATH=$PATH:$HOME/.local/bin
      cd "$CI_PROJECT_DIR/cordon-report"
      cordon audit summary --label "step=$CI_JOB_ID" | tee summary.md
      cordon audit summary --label "step=$CI_JOB_ID" --format sarif >cordon.sarif
      cordon audit export --label "step=$CI_JOB_ID" --format ocsf >cordon.ocsf.jsonl
  artifacts:
    when: always
    paths: [cordon-report/]
