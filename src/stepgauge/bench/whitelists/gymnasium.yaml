# `bench startup --whitelist_config default` on Gymnasium. Unlisted phases show their slowest functions.
env_creation:
  - "gymnasium.envs.registration:make"
  - "gymnasium.vector.*:reset"
first_step:
  - "gymnasium.vector.*:step"
