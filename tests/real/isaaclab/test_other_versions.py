import pytest

from stepgauge import InputError
from stepgauge.sims.registry import import_modules


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("from omni.isaac.lab.envs import ManagerBasedRLEnv", "written for Isaac Lab 1"),
        ("from isaacgym import gymapi", "written for Isaac Gym"),
        ("import isaaclab_tasks.manager_based.classic.cartpole", "another version of Isaac Lab than the installed 3"),
        ("from isaaclab.sim import PhysxCfg", "another version of Isaac Lab"),
        ("import isaaclab.utils.noise as noise\nnoise.Gone", "another version of Isaac Lab"),
        ("from isaaclab.sim import SimulationCfg\nSimulationCfg(physx=None)", "another version of Isaac Lab"),
    ],
)
def test_a_task_of_an_earlier_isaac_lab_is_explained(tmp_path, source, cause):
    (tmp_path / "earlier_task.py").write_text(source)
    with pytest.raises(InputError, match=cause):
        import_modules([str(tmp_path / "earlier_task.py")])
