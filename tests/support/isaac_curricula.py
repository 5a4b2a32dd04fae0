"""The flat Go2 task under the curricula of `curriculum_terms`. Use them with `--import support.isaac_curricula`."""

from isaaclab.managers import CurriculumTermCfg

from support import curriculum_terms
from support.isaac_tasks import go2_flat, register


@register("Lab-Go2-Widening", "Isaac-Velocity-Flat-UnitreeGo2")
def widening():
    config = go2_flat()
    config.commands.base_velocity.ranges.lin_vel_x = config.commands.base_velocity.ranges.lin_vel_y = (-0.1, 0.1)
    config.curriculum.speed = CurriculumTermCfg(func=curriculum_terms.widen)
    return config


@register("Lab-Go2-Narrowed", "Isaac-Velocity-Flat-UnitreeGo2")
def narrowed():
    config = go2_flat()
    config.curriculum.speed = CurriculumTermCfg(func=curriculum_terms.narrow_then_widen)
    return config
