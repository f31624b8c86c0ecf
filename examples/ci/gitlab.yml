include:
  - remote: https://github.com/OWNER/cordon/releases/download/v0.1.0/cordon.gitlab-ci.yml

test:
  extends: .cordon
  image: buildpack-deps:bookworm
  variables:
    CORDON_RELEASE: https://github.com/OWNER/cordon/releases/download/v0.1.0
  script:
    - confined --policy pip -- make test
