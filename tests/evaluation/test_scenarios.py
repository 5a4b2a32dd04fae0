import pytest

from stepgauge.base.errors import InputError
from stepgauge.evaluation.scenarios import gather_scenarios


@pytest.mark.parametrize(
    "text",
    [
        "hard: {soil: hard, sim.dt: 0.01}",
        "hard:\r\n  soil: hard\r\n  sim:\r\n    dt: 1e-2\r\n",
        "\ufeffhard: [soil=hard, sim.dt=0.01]",
        "hard: soil=hard sim.dt=0.01",
        "hard:\n  - soil: hard\n  - sim.dt=0.01",
    ],
)
def test_a_file_may_spell_overrides_in_any_natural_way(tmp_path, text):
    (tmp_path / "s.yaml").write_bytes(text.encode())
    assert gather_scenarios(file=tmp_path / "s.yaml") == {"hard": ["soil=hard", "sim.dt=0.01"]}


def test_a_word_may_leave_out_the_name():
    assert gather_scenarios(["soil=soft", "plain:", "m:path=a:b"]) == {
        "soil=soft": ["soil=soft"],
        "plain": [],
        "m": ["path=a:b"],
    }


@pytest.mark.parametrize(
    ("words", "message"), [(["a:x=1", "a:x=2"], "twice"), (["hard"], "not an override"), (["a:'x"], "quot")]
)
def test_a_bad_scenario_is_refused(words, message):
    with pytest.raises(InputError, match=message):
        gather_scenarios(words)


def test_values_that_json_lacks_or_resembles_keep_their_meaning(tmp_path):
    (tmp_path / "s.yaml").write_text("odd: {limit: -.inf, gap: .nan, names: [Infinity]}")
    assert gather_scenarios(file=tmp_path / "s.yaml") == {"odd": ["limit=-.inf", "gap=.nan", 'names=["Infinity"]']}


def test_a_fault_in_a_file_is_placed(tmp_path):
    (tmp_path / "s.yaml").write_text("soft: soil=soft\nhard: hard\n")
    with pytest.raises(InputError, match="line 2, scenario hard: 'hard' is not an override"):
        gather_scenarios(file=tmp_path / "s.yaml")
