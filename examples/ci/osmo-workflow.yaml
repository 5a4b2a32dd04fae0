# A benchmark as an OSMO task. The `osmo` back end writes one flat file of figures for each phase.
#   osmo workflow submit osmo-workflow.yaml --set image=IMAGE task=Isaac-Ant-v0 num_envs=4096
# IMAGE is Isaac Lab's image with stepgauge installed by `isaaclab.sh -p -m pip install`. That puts no `stepgauge` on the
# path, so the task goes through the same script. Isaac Sim starts only once you have accepted its licence in the image.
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
          {{python}} -m stepgauge bench step --task "{{task}}" --num_envs "{{num_envs}}" \
            --launches "{{launches}}" --benchmark_backend osmo --output_path "{{output}}"

default-values:
  python: /workspace/isaaclab/isaaclab.sh -p
  task: Isaac-Cartpole-v0
  num_envs: 4096
  launches: 5
