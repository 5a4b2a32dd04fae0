"""A damaged config is judged or refused by name, and one that can be played runs."""

import numpy as np
import pytest
import yaml
from hypothesis import strategies as st

import stepgauge
from stepgauge.deploy.configs import read_controller
from stepgauge.deploy.pipeline import Controller
from stepgauge.deploy.values import compare_values
from support import configs
from support.properties import REFUSED, for_all, mangled, mistyped, read_or_refused

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

FOREIGN = [form() for form in (configs.gym_mujoco, configs.gym_real, configs.unitree_lab, configs.rl_sar)]


@pytest.fixture(scope="module")
def biped(tmp_path_factory):
    return configs.biped_bundle(tmp_path_factory.mktemp("configs") / "biped")


def judge_and_play(bundle, text):
    file = bundle.parent / "config.yaml"
    file.write_text(text)
    verification = read_or_refused(lambda: stepgauge.verify(bundle, config=file), naming=file.name)
    assert verification is REFUSED or verification.verdict != "match" or verification.compared
    manifest = read_or_refused(lambda: read_controller(file).playable(configs.JOINTS), naming=file.name)
    if manifest is not REFUSED and not manifest.undescribed:
        state = {name: values[:1] for name, values in np.load(bundle / "reference.npz").items()}
        if all(term.column in (None, *state) for term in manifest.observations):
            controller = Controller(manifest, 1)
            assert np.isfinite(controller.observe(state)).all()
            assert np.isfinite(controller.act(np.ones((1, manifest.num_actions)), state)).all()


@for_all(st.one_of(*map(mangled, FOREIGN)), examples=80)
def test_any_value_of_another_project_s_config_may_be_wrong(biped, config):
    judge_and_play(biped, yaml.safe_dump(config, sort_keys=False))


@for_all(st.data(), examples=30)
def test_any_value_of_a_manifest_may_be_wrong(biped, data):
    manifest = yaml.safe_load((biped / "policy.yaml").read_text())
    judge_and_play(biped, yaml.safe_dump(data.draw(mangled(manifest)), sort_keys=False))


@for_all(st.one_of(*(mistyped(yaml.safe_dump(config, sort_keys=False)) for config in FOREIGN)), examples=30)
def test_any_character_may_be_mistyped(biped, text):
    judge_and_play(biped, text)


@for_all(st.lists(st.floats(1, 500), min_size=1, max_size=6), st.sampled_from([".1f", ".2f", ".3f", ".3g", ".4g"]))
def test_gains_that_are_rounded_alike_pass_and_a_tenth_more_does_not(gains, digits):
    names, written = list("abcdef")[: len(gains)], [float(format(gain, digits)) for gain in gains]
    assert compare_values("damping", names, written, gains) == []
    assert compare_values("damping", names, [1.12 * gain for gain in written], gains) != []
