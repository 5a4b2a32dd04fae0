import pytest

from stepgauge.base.interpolation import resolve_references
from stepgauge.base.yamlfile import parse_yaml

SETTINGS = {
    "num_envs": "",
    "pipeline": "GPU",
    "sizes": [64, 32],
    "task": {"name": "Ant", "dt": 0.01},
    "same": "${task}",
}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("${task.dt}", 0.01),
        ("${.sibling}", False),
        ("${...sizes}", [64, 32]),
        ("${sizes[1]}", 32),
        ("${same.name}", "Ant"),
        ("runs/${task.name}_${sizes.0}", "runs/Ant_64"),
        ("${resolve_default:4096,${...num_envs}}", 4096),
        ("${resolve_default:Walker,${task.name}}", "Ant"),
        ('${eq:${pipeline},"gpu"}', True),
        ('${contains:"cuda",${pipeline}}', False),
        ("${if:${.sibling},1,2}", 2),
    ],
)
def test_a_reference_gives_its_value(text, value):
    config = {**SETTINGS, "train": {"params": {"key": text, "sibling": False}}}
    assert resolve_references(config)["train"]["params"]["key"] == value


@pytest.mark.parametrize("text", ["${oc.env:HOME}", "${missing}", "${key}", "${.....key}", "${task", "${eval:'1+1'}"])
def test_one_that_the_config_does_not_settle_stays_text(text):
    assert resolve_references({**SETTINGS, "key": text})["key"] == text


def test_references_cannot_multiply_a_file_without_limit():
    config = {"level0": [0] * 9, **{f"level{at + 1}": [f"${{level{at}}}"] * 9 for at in range(20)}}
    resolved = resolve_references(config)
    assert (resolved["level1"], resolved["level20"]) == ([[0] * 9] * 9, config["level20"])


@pytest.mark.parametrize(
    "text",
    [
        "!!python/object/apply:collections.OrderedDict\n- - [b, 1]\n  - [a, 2]",
        "!!python/object/apply:collections.OrderedDict\ndictitems: {b: 1, a: 2}",
        "!!omap\n- b: 1\n- a: 2",
    ],
)
def test_an_ordered_dict_is_a_mapping(text):
    assert list(parse_yaml(text, "config").items()) == [("b", 1), ("a", 2)]


def test_diff_compares_the_values_of_references(cli, tmp_path):
    (tmp_path / "a.yaml").write_text("multi_gpu: false\nseed: 1\ntrain: {multi_gpu: false, lr: '${rate}'}\nrate: 1")
    (tmp_path / "b.yaml").write_text("multi_gpu: false\nseed: 1\ntrain: {multi_gpu: '${..multi_gpu}', lr: 2}\nrate: 1")
    changed = cli("diff", tmp_path / "a.yaml", tmp_path / "b.yaml", "--json").json["changed"]
    assert changed == [{"key": "train.lr", "a": 1, "b": 2, "kind": "behaviour"}]
