import gymnasium


def load_cfg_from_registry(task_name, entry_point_key):
    return gymnasium.spec(task_name).kwargs[entry_point_key]()


def parse_env_cfg(task_name, device="cuda:0", num_envs=None, use_fabric=None):
    cfg = load_cfg_from_registry(task_name, "env_cfg_entry_point")
    cfg.sim.device = device
    cfg.scene.num_envs = num_envs or cfg.scene.num_envs
    return cfg
