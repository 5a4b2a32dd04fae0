"""A Gymnasium env whose reward is a number in a file, which it reads in one of the ways that tasks do."""

import gymnasium
import numpy as np

TASK = "support.file_envs:FileReward-v0"


class FileReward(gymnasium.Env):
    """
    Args:
        table: A NumPy file. Without one, the reward is the gear of the MJCF `robot.xml` in the working folder.
    """

    observation_space = gymnasium.spaces.Box(-1, 1, (2,))
    action_space = gymnasium.spaces.Box(0, 1000, (3,))

    def __init__(self, table=""):
        if table:
            self.reward = float(np.load(table))
        else:
            import mujoco

            self.reward = float(mujoco.MjModel.from_xml_path("robot.xml").actuator_gear[0, 0])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(2, np.float32), {}

    def step(self, action):
        return np.zeros(2, np.float32), self.reward, True, False, {}


gymnasium.register("FileReward-v0", FileReward, max_episode_steps=2)
