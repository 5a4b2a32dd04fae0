"""Robot metrics and physical perturbations on real PhysX, checked against its own arrays."""

import numpy as np
import pytest

from support.isaac_quadruped import Quadruped
from support.robot_suite import host
from support.usd_robots import GO2


class OnPhysx(Quadruped):
    overrides = ("physics=ovphysx",)

    def engine(self, raw):
        from isaaclab_ov import tensor_types

        def read(name):
            return np.array(raw.scene["robot"].root_view.get_attribute(getattr(tensor_types, name)).numpy(), float)

        return {
            "payload": read("BODY_MASS").sum(axis=1),
            "friction": read("SHAPE_FRICTION_AND_RESTITUTION")[..., :2],
            "gains": self.gains(raw, read),
            "push": read("ROOT_VELOCITY")[:, :2],
        }

    def test_the_contract_names_the_engine(self, live):
        assert live[0].contract.physics == "ovphysx"


class TestManagerBased(OnPhysx):
    """Its PD law runs outside the engine."""

    task, sensor, torque_limit, gain = "Lab-Go2-Flat", "contact_forces", {"calf": 45.43, "": 23.7}, 1.0

    def gains(self, raw, read):
        (legs,) = raw.scene["robot"].actuators.values()
        return np.hstack([host(gain).reshape(raw.num_envs, -1) for gain in (legs.controller.kp, legs.controller.kd)])


@pytest.mark.full
class TestInAPinnedOrder(TestManagerBased):
    """The base is the last of its bodies, and its joints are in Newton's order."""

    bodies = tuple(f"{leg}_{body}" for leg in GO2["legs"] for body in GO2["bodies"])
    overrides = (
        *OnPhysx.overrides,
        "scene.robot.joint_ordering=mjwarp",
        f"scene.robot.body_ordering={[*bodies, 'base']}",
    )


@pytest.mark.full
class TestDirect(OnPhysx):
    """Its PD law runs in the engine."""

    task, sensor, torque_limit, gain = "Lab-Anymal-Direct", "contact_sensor", {"": 30}, 0.3
    without_value = ("cost_of_transport",)  # On PhysX it steps on the spot.

    def command(self, raw):
        return raw._commands

    def gains(self, raw, read):
        return np.hstack([read("DOF_STIFFNESS"), read("DOF_DAMPING")])
