"""mjlab's flat Go1 with its calves turned like wheels, by a second action term, and its thighs under a law in torch."""

from dataclasses import replace

import mjlab.tasks  # noqa: F401
from mjlab.actuator import BuiltinPositionActuatorCfg, BuiltinVelocityActuatorCfg, IdealPdActuatorCfg
from mjlab.envs.mdp.actions import JointVelocityActionCfg
from mjlab.tasks.registry import load_env_cfg, load_rl_cfg, register_mjlab_task

STOCK = "Mjlab-Velocity-Flat-Unitree-Go1"
HIPS, THIGHS, CALVES = (".*_hip_joint",), (".*_thigh_joint",), (".*_calf_joint",)

config = load_env_cfg(STOCK)
robot = config.scene.entities["robot"]
actuators = (
    BuiltinPositionActuatorCfg(target_names_expr=HIPS, stiffness=20.0, damping=1.0, armature=0.01),
    IdealPdActuatorCfg(target_names_expr=THIGHS, stiffness=25.0, damping=0.5, effort_limit=20.0, armature=0.01),
    BuiltinVelocityActuatorCfg(target_names_expr=CALVES, damping=2.0, armature=0.01),
)
robot.articulation = replace(robot.articulation, actuators=actuators)
config.actions["joint_pos"].actuator_names, config.actions["joint_pos"].scale = (*HIPS, *THIGHS), 0.25
config.actions["wheels"] = JointVelocityActionCfg(entity_name="robot", actuator_names=CALVES, scale=5.0)
register_mjlab_task("Lab-Go1-Wheels", config, config, load_rl_cfg(STOCK))
