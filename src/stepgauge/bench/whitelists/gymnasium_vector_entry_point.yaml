# `bench startup --whitelist_config default` on a Gymnasium env's own vector version, whose code may be in any package.
env_creation:
  - "gymnasium.envs.registration:make_vec"
  - "*:reset"
first_step:
  - "*:step"
