# Copy this to .github/workflows/retries.yml, and put in your own set-up and test command. Set the repository's variable
# RETRYSCOPE_DEB to the URL at which you keep the package from `cargo xtask dist`.
name: Retries
on: pull_request

permissions:
  contents: read
  security-events: write

jobs:
  inject:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install -r requirements.txt

      - name: Unpack retryscope, without starting its daemon
        env:
          PACKAGE: ${{ vars.RETRYSCOPE_DEB }}
        run: |
          curl --fail --location --output "$RUNNER_TEMP/retryscope.deb" "$PACKAGE"
          dpkg-deb --extract "$RUNNER_TEMP/retryscope.deb" "$RUNNER_TEMP/retryscope"
          echo "$RUNNER_TEMP/retryscope/usr/bin" >>"$GITHUB_PATH"

      - name: Inject faults, and fail on new warnings
        run: >-
          sudo -E env "PATH=$PATH" retryscope inject
          --fail-on warning --baseline retry-baseline.json --sarif retries.sarif -- pytest

      - name: Show the findings in the pull request
        if: ${{ !cancelled() && hashFiles('retries.sarif') != '' }}
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: retries.sarif
          category: retryscope
