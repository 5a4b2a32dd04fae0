# How fast tasks train with rsl_rl.
benchmark: train
benchmarks:
  - requires: [builtin, rsl_rl]
    tasks: [Gauge-Cartpole, Gauge-Ant]
    num_envs: 256
    max_iterations: 10
  - requires: [isaaclab, rsl_rl, cuda]
    tasks: [Isaac-Cartpole-Direct, Isaac-Ant-Direct, Isaac-Humanoid-Direct]
    num_envs: 4096
    max_iterations: 100
  - requires: [isaaclab, rsl_rl, cpu]
    tasks: Isaac-Cartpole-Direct
    num_envs: 64
    max_iterations: 10
  - requires: [mjlab, rsl_rl, cuda]
    tasks: [Mjlab-Cartpole-Balance, Mjlab-Velocity-Flat-Unitree-Go1]
    num_envs: 4096
    max_iterations: 100
  - requires: [mjlab, rsl_rl, cpu]
    tasks: Mjlab-Cartpole-Balance
    num_envs: 64
    max_iterations: 10
