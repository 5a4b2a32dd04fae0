# A benchmark as an OSMO task. The `osmo` back end writes one flat file of figures for each phase.
#   osmo workflow submit osmo-workflow.yaml --set image=IMAGE_WITH_STEPGAUGE task=Isaac-Ant num_envs=4096
workflow:
  name: stepgauge-speed
  resources:
    default:
      cpu: 8
      gpu: 1
      memory: 32Gi
      storage: 20Gi
  tasks:
    - name: benchmark
      image: "{{image}}"
      command: [bash, -ec]
      args:
        - |
          stepgauge bench step --task "{{task}}" --num_envs "{{num_envs}}" --launches "{{launches}}" \
            --benchmark_backend osmo --output_path "{{output}}"

default-values:
  task: Gauge-Cartpole
  num_envs: 256
  launches: 5
