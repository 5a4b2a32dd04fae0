# The benchmarks that guard every change. Name your own tasks here, and the module that registers them in `imports`.
tasks: Gauge-Cartpole
num_envs: [64, 512]
num_frames: 200
timeout: 600
