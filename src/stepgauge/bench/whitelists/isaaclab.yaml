# `bench startup --whitelist_config default` on Isaac Lab. Unlisted phases show their slowest functions.
task_config:
  - "isaaclab.utils.configclass:*"
env_creation:
  - "isaaclab.scene.*:*"
  - "isaaclab.cloner.*:*"
  - "isaaclab.sim.simulation_context:reset"
  - "isaaclab*.assets.*:_initialize_impl"
  - "warp.*:load"
first_step:
  - "isaaclab.sim.simulation_context:step"
  - "isaaclab.scene.*:write_data_to_sim"
  - "isaaclab.scene.*:update"
  - "warp.*:launch"
