"""One trial of each cause that benchmarks/failure_accounts.py plants."""

import importlib
import re

import pytest

from support.manual import ROOT

pytest.importorskip("mujoco")


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("failure_accounts")


def check(benchmark, robot, source, plant, num_envs):
    (evaluation,) = benchmark.evaluations(robot, source, plant, [7], num_envs)
    assert re.fullmatch(plant.names, evaluation.failures[0].leads_with)
    assert not {*benchmark.UNRELATED, plant.harmless} & set(benchmark.named(evaluation))


@pytest.mark.parametrize("number", [0, -2, -1])
def test_the_excavators_account_leads_with_what_was_planted(benchmark, fixtures, number):
    check(benchmark, "excavator", fixtures / "gauge-excavator", benchmark.PLANTS["excavator"][number], 96)


def test_the_humanoids_account_leads_with_a_slippery_floor(benchmark, samples):
    plant = next(plant for plant in benchmark.PLANTS["g1"] if "sliding" in plant.names)
    check(benchmark, "g1", samples / "sim2sim/gym-g1", plant, 48)
