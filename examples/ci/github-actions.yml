# Save as .github/workflows/speed.yml, and suite.yaml as ci/suite.yaml.
name: Speed

on: pull_request

permissions:
  contents: read
  pull-requests: write

env:
  LAUNCHES: 5

jobs:
  speed:
    runs-on: ubuntu-latest # Better, a machine of your own that runs one job at a time.
    steps:
      - uses: actions/checkout@v4
        with:
          path: candidate
      - uses: actions/checkout@v4
        with:
          path: baseline
          ref: ${{ github.event.pull_request.base.sha }}
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install
        run: pip install -r candidate/requirements.txt # With stepgauge[sim] among them.

      # A suite resumes, so each pass adds one launch a cell. A slow spell of the runner then hits both sides.
      - name: Measure
        run: |
          for n in $(seq "$LAUNCHES"); do
            for side in baseline candidate; do
              (cd "$side" && stepgauge suite ../candidate/ci/suite.yaml "../results/$side" --launches "$n") ||
                test "$side" = baseline # A new task cannot run on the old code.
            done
          done

      - name: Gate
        if: ${{ !cancelled() }}
        run: |
          trap 'cat results/speed.md >> "$GITHUB_STEP_SUMMARY"' EXIT
          stepgauge compare results/baseline results/candidate --markdown results/speed.md --junit results/speed.xml

      - name: Comment
        if: ${{ !cancelled() && !github.event.pull_request.head.repo.fork }} # A fork's token cannot write.
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.html_url }}
        run: gh pr comment "$PULL_REQUEST" --body-file results/speed.md --edit-last --create-if-none

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: speed-results
          path: results
