# `bench startup --whitelist_config default` on the built-in tasks. Unlisted phases show their slowest functions.
python_imports:
  - "mujoco:<module>"
  - "stepgauge.sims.builtin.*:<module>"
env_creation:
  - "mujoco*:*"
  - "stepgauge.sims.builtin.*:reset"
first_step:
  - "stepgauge.sims.builtin.*:step_physics"
  - "stepgauge.sims.builtin.*:compute_rewards"
  - "stepgauge.sims.builtin.*:compute_terminations"
  - "stepgauge.sims.builtin.*:compute_observations"
