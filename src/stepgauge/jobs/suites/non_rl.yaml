# How fast tasks step under random actions.
benchmarks:
  - requires: builtin
    tasks: [Gauge-Cartpole, Gauge-Ant]
    num_envs: [16, 128, 1024]
  - requires: builtin
    tasks: Gauge-Excavator
    num_envs: [16, 128]
  - requires: gymnasium
    tasks: CartPole-v1
    num_envs: [16, 1024]
  - requires: [isaaclab, cuda]
    tasks: [Isaac-Cartpole-Direct, Isaac-Ant-Direct, Isaac-Humanoid-Direct]
    num_envs: [1024, 4096, 16384]
  - requires: [isaaclab, cpu]
    tasks: Isaac-Cartpole-Direct
    num_envs: [16, 256]
  - requires: [mjlab, cuda]
    tasks: [Mjlab-Cartpole-Balance, Mjlab-Velocity-Flat-Unitree-Go1]
    num_envs: [1024, 4096, 16384]
  - requires: [mjlab, cpu]
    tasks: Mjlab-Cartpole-Balance
    num_envs: [16, 256]
