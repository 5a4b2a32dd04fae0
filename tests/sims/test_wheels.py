from types import SimpleNamespace

import pytest
import torch

from stepgauge.sims.mjlab.robot import MjlabRobot
from stepgauge.sims.robot import Unavailable


def robot_with(foot, joint, limit):
    sensor = SimpleNamespace(
        cfg=SimpleNamespace(fields=("found",), primary=SimpleNamespace(mode="body")), primary_names=[foot]
    )
    robot = object.__new__(MjlabRobot)
    robot._env = SimpleNamespace(scene=SimpleNamespace(sensors={"feet": sensor}), reward_manager=None)
    robot._robot, robot._tensor = SimpleNamespace(body_names=[foot]), torch.tensor
    robot.joint_names, robot.joint_limits = lambda: [joint], lambda: torch.tensor([[[-limit, limit]]])
    return robot


@pytest.mark.parametrize(("foot", "joint"), [("FL_foot", "FL_foot_joint"), ("left_wheel", "drive")])
def test_a_wheel_is_not_measured_as_a_foot(foot, joint):
    with pytest.raises(Unavailable, match=f"{foot} is a wheel"):
        robot_with(foot, joint, torch.inf).foot_names()


@pytest.mark.parametrize(("joint", "limit"), [("FL_foot_joint", 1.0), ("FL_hip_joint", torch.inf)])
def test_a_foot_on_an_ankle_or_below_an_endless_hip_is_a_foot(joint, limit):
    assert robot_with("FL_foot", joint, limit).foot_names() == ["FL_foot"]
