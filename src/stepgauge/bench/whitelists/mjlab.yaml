# `bench startup --whitelist_config default` on mjlab. Unlisted phases show their slowest functions.
env_creation:
  - "mjlab.scene.*:*"
  - "mjlab.sim.*:*"
  - "mjlab.managers.*:*"
  - "warp.*:load"
first_step:
  - "mjlab.sim.*:step"
  - "mjlab.managers.reward_manager:compute"
  - "mjlab.managers.termination_manager:compute"
  - "mjlab.managers.observation_manager:compute"
