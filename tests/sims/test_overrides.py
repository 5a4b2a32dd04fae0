from types import SimpleNamespace

import pytest

from stepgauge.base.errors import InputError
from stepgauge.sims.overrides import apply_overrides, parse_overrides


def overridden(*words):
    sim = SimpleNamespace(dt=0.01, gravity=(0.0, 0.0, -9.8), fast=False, name="a")
    config = SimpleNamespace(decimation=2, sim=sim, terms={"alive": SimpleNamespace(weight=1.0)}, clip=None)
    apply_overrides(config, parse_overrides(words), "env")
    return config


@pytest.mark.parametrize(
    ("word", "read", "expected"),
    [
        ("env.decimation=4", lambda c: c.decimation, 4),
        ("decimation=4.0", lambda c: c.decimation, 4),
        ("agent.decimation=4", lambda c: c.decimation, 2),
        ("sim.dt=1e-3", lambda c: c.sim.dt, 0.001),
        ("sim.dt=1", lambda c: c.sim.dt, 1.0),
        ("sim.fast=True", lambda c: c.sim.fast, True),
        ("sim.gravity=(0,0,-1.6)", lambda c: c.sim.gravity, (0, 0, -1.6)),
        ("sim.gravity.2=-1.6", lambda c: c.sim.gravity, (0.0, 0.0, -1.6)),
        ("sim.name=.*_hip", lambda c: c.sim.name, ".*_hip"),
        ("sim.name=007", lambda c: c.sim.name, "007"),
        ("sim.name=1.10", lambda c: c.sim.name, "1.10"),
        ("sim.name=no", lambda c: c.sim.name, "no"),
        ("sim.name=#ff0000", lambda c: c.sim.name, "#ff0000"),
        ("sim.name=try #2: deeper", lambda c: c.sim.name, "try #2: deeper"),
        ("sim.name=(left|right)", lambda c: c.sim.name, "(left|right)"),
        ("sim.name=(left,right)", lambda c: c.sim.name, ["left", "right"]),
        pytest.param("sim.dt=" + "9" * 400, lambda c: c.sim.dt, float("inf"), id="huge"),
        ("terms.alive.weight=-2", lambda c: c.terms["alive"].weight, -2.0),
        ("terms.alive=None", lambda c: c.terms["alive"], None),
        ("clip=[-1,1]", lambda c: c.clip, [-1, 1]),
    ],
)
def test_a_value_takes_the_type_of_its_setting(word, read, expected):
    value = read(overridden(word))
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("env.decimaton=3", "Did you mean decimation"),
        ("sim.dt.x=3", "no settings below"),
        ("sim=3", "whole section"),
        ("sim.fast=3", "true or false"),
        ("sim.gravity=3", "a list"),
        ("sim.dt=0,01", "a number"),
        ("sim..dt=3", "not an override"),
    ],
)
def test_a_bad_override_is_refused(word, message):
    with pytest.raises(InputError, match=message):
        overridden(word)


def test_a_plus_adds_a_key_to_a_mapping_as_it_does_for_hydra():
    config = {"params": {"lr": 0.1}}
    apply_overrides(config, parse_overrides(["+agent.params.compile=false", "+agent.params.lr=1"]), "agent")
    assert config == {"params": {"lr": 1.0, "compile": False}}
    with pytest.raises(InputError, match="Did you mean params"):
        apply_overrides(config, parse_overrides(["+agent.param.compile=false"]), "agent")
