# How long an asset's setters, writers and properties take. The task only picks the simulator.
benchmark: micro
benchmarks:
  - requires: builtin
    tasks: Gauge-Cartpole
    num_envs: 256
    num_iterations: 200
  - requires: [isaaclab, cuda]
    tasks: Isaac-Cartpole
    num_envs: 4096
  - requires: [isaaclab, cpu]
    tasks: Isaac-Cartpole
    num_envs: 64
    num_iterations: 100
