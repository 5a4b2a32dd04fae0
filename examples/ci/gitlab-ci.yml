# Add to .gitlab-ci.yml, and save suite.yaml as ci/suite.yaml.
speed:
  image: python:3.11
  resource_group: benchmarks # One such job at a time.
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: "0"
    MAX_PAIRS: "9"
  before_script:
    - pip install -r requirements.txt # With stepgauge[sim] among them.
  script:
    - git clone --quiet --shared --no-checkout . .baseline
    - git -C .baseline checkout --quiet "$CI_MERGE_REQUEST_DIFF_BASE_SHA"
    # Both checkouts stay alive and take short turns, so a slow spell of the runner hits both alike.
    # The baseline's suite may fail, since a new task cannot run on the old code.
    - |
      suite="stepgauge suite $PWD/ci/suite.yaml {output} --launches 1"
      stepgauge ab --interleave --a "cd .baseline && $suite || true" --b "$suite" \
        --max_launches "$MAX_PAIRS" --output_path results --markdown results/speed.md --junit results/speed.xml
  artifacts:
    when: always
    paths: [results]
    reports:
      junit: results/speed.xml
