"""A task that was written for another version of an installed simulator. Gymnasium is the one that is here."""

import gymnasium
import pytest

from stepgauge import InputError
from stepgauge.protocols import TaskRequest
from stepgauge.sims.registry import import_modules, open_task


@pytest.mark.parametrize(
    "source",
    [
        "from gymnasium.wrappers.frame_stack import LazyFrames",
        "from gymnasium.spaces import Gone",
        "import gymnasium\ngymnasium.GoalEnv",
        "from gymnasium.spaces import Box\nBox(0, 1, gone=True)",
    ],
)
def test_what_the_simulator_lacks_is_put_down_to_its_version(tmp_path, source):
    (tmp_path / "old_task.py").write_text(source)
    with pytest.raises(
        InputError, match=f"another version of Gymnasium than the installed {gymnasium.__version__}"
    ) as raised:
        import_modules([str(tmp_path / "old_task.py")])
    assert "Install it" not in raised.value.fix


def test_other_failures_are_not(tmp_path):
    (tmp_path / "needy_task.py").write_text("import gymnasium, a_package_that_is_missing")
    with pytest.raises(InputError, match="Install it"):
        import_modules([str(tmp_path / "needy_task.py")])
    (tmp_path / "wrong_task.py").write_text("import gymnasium, json\njson.gone")
    with pytest.raises(AttributeError):
        import_modules([str(tmp_path / "wrong_task.py")])


def test_an_env_that_is_imported_only_when_its_task_is_loaded(tmp_path, monkeypatch):
    (tmp_path / "old_env.py").write_text("from gymnasium.spaces import Gone")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(gymnasium.registry, "Old-v0", gymnasium.envs.registration.EnvSpec("Old-v0", "old_env:Env"))
    with pytest.raises(InputError, match="Old-v0 seems written for another version of Gymnasium"):
        open_task(TaskRequest("Old-v0"))
