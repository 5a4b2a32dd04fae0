# `bench startup --whitelist_config default` on Isaac Lab 2.x. Unlisted phases show their slowest functions.
task_config:
  - "isaaclab.utils.configclass:*"
env_creation:
  - "isaaclab.scene.*:*"
  - "isaaclab.scene.*:clone_environments"
  - "isaaclab.sim.simulation_context:reset"
  - "isaaclab.assets.*:_initialize_impl"
first_step:
  - "isaaclab.sim.simulation_context:step"
  - "isaaclab.scene.*:write_data_to_sim"
  - "isaaclab.scene.*:update"
