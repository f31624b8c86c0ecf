name: Test
on: [push, pull_request]
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - id: test
        uses: OWNER/cordon@v0.1.0
        with:
          policies: pip
          run: make test
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: cordon-log
          path: ${{ steps.test.outputs.log }}
