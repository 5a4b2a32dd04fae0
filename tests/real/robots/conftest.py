import pytest

from support.real_runs import idle_run

SIZES = {
    "Lab-Gravity": (4, 1),
    "Lab-Critic": (4, 1),
    "Isaac-Cartpole": (4, 1),
    "Isaac-Cartpole-Direct": (4, 1),
    "Lab-Cartpole-Noisy": (4, 1),
    "Lab-Geared": (6, 1),
    "Lab-Pendulum-MARL": (7, 2),
    "Lab-Go2-Flat": (48, 12),
    "Lab-Go2-Gait": (159, 12),
    "Lab-Go2-Leg-Length": (162, 12),
    "Lab-Go2-Rough": (235, 12),
    "Lab-Anymal-Direct": (48, 12),
}


@pytest.fixture
def new_run(tmp_path):
    def make(task, *overrides, name="run", **options):
        return idle_run(tmp_path / name, task, *SIZES[task], *overrides, imports=["support.isaac_tasks"], **options)

    return make
