# Add to .gitlab-ci.yml, and save suite.yaml as ci/suite.yaml.
speed:
  image: python:3.11
  resource_group: benchmarks # One such job at a time.
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: "0"
    LAUNCHES: "5"
  before_script:
    - pip install -r requirements.txt # With stepgauge[sim] among them.
  script:
    - git clone --quiet --shared --no-checkout . .baseline
    - git -C .baseline checkout --quiet "$CI_MERGE_REQUEST_DIFF_BASE_SHA"
    # A suite resumes, so each pass adds one launch a cell. A slow spell of the runner then hits both sides.
    - |
      for n in $(seq "$LAUNCHES"); do
        # A new task cannot run on the old code.
        (cd .baseline && stepgauge suite ../ci/suite.yaml ../results/baseline --launches "$n") || true
        stepgauge suite ci/suite.yaml results/candidate --launches "$n"
      done
    - stepgauge compare results/baseline results/candidate --markdown results/speed.md --junit results/speed.xml
  artifacts:
    when: always
    paths: [results]
    reports:
      junit: results/speed.xml
