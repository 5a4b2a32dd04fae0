"""The two Isaac Lab viewers that cannot run without Kit, on stand-ins for their configs."""

from types import SimpleNamespace

import pytest

from stepgauge.base import plugins
from stepgauge.base.errors import InputError
from stepgauge.sims.isaaclab.viewer import open_viewer
from stepgauge.sims.viewing import View


def task(**sections):
    return SimpleNamespace(raw=SimpleNamespace(**{name: SimpleNamespace(**keys) for name, keys in sections.items()}))


def test_2x_aims_its_viewport_at_the_watched_env_and_has_no_window():
    old = task(sim={}, viewer={"origin_type": "world"})
    open_viewer(old, View(3, width=320, height=200))
    assert vars(old.raw.viewer) == {"origin_type": "env", "env_index": 3, "resolution": (320, 200)}
    with pytest.raises(InputError, match="--video"):
        open_viewer(old, View(live=True))


@pytest.mark.parametrize(("backend", "chosen"), [("isaaclab_physx", "Kit"), ("isaaclab_newton", "NewtonGL")])
def test_with_isaac_sim_installed_the_physics_chooses_the_visualizer(monkeypatch, backend, chosen):
    monkeypatch.setattr(plugins, "is_installed", lambda package: True)
    monkeypatch.setattr(plugins, "load", lambda reference: lambda **options: (reference, options["headless"]))
    new = task(sim={"visualizer_cfgs": [], "physics": type("Cfg", (), {"__module__": f"{backend}.physics"})()})
    open_viewer(new, View())
    [(reference, headless)] = new.raw.sim.visualizer_cfgs
    assert reference.endswith(f":{chosen}VisualizerCfg")
    assert headless
