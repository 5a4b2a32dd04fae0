import shlex
from pathlib import Path

import yaml
from hypothesis import strategies as st

from stepgauge.evaluation.play.replay import choose_episode
from stepgauge.evaluation.scenarios import gather_scenarios
from stepgauge.sims.overrides import parse_overrides
from support.made_results import evaluation
from support.properties import REFUSED, awkward_text, for_all, joined, mangled, mistyped, names, read_or_refused

values = st.none() | st.booleans() | st.integers() | st.floats() | names | st.lists(st.floats() | names, max_size=2)
SAMPLE = {"hard": {"soil": "hard", "sim": {"dt": 0.01}}, "soft": ["soil=soft", {"mass": 2}], "far": "goal=9 reach=1"}


@for_all(st.dictionaries(names, st.dictionaries(names, values, min_size=1, max_size=3), min_size=1, max_size=2))
def test_a_files_values_reach_the_overrides_unchanged(tmp_path, scenarios):
    nested = {name: {"sim": settings} for name, settings in scenarios.items()}
    (tmp_path / "s.yaml").write_text(yaml.safe_dump(nested, sort_keys=False))
    found = gather_scenarios(file=tmp_path / "s.yaml")
    read = {name: {one.key[1]: one.value for one in parse_overrides(words)} for name, words in found.items()}
    assert repr(read) == repr(scenarios)


@for_all(names, st.lists(st.builds("{}={}".format, names, awkward_text), max_size=3))
def test_words_quoted_as_for_a_shell_come_apart_again(name, words):
    assert gather_scenarios([f"{name}:{shlex.join(words)}"]) == {name: words}


@for_all(mangled(SAMPLE).map(yaml.safe_dump) | mistyped(yaml.safe_dump(SAMPLE)), examples=100)
def test_a_mangled_file_gives_overrides_or_is_refused_by_name(tmp_path, text):
    (tmp_path / "s.yaml").write_bytes(text.encode())
    found = read_or_refused(gather_scenarios, [], tmp_path / "s.yaml", naming="s.yaml")
    assert found is REFUSED or all("=" in word for words in found.values() for word in words)


@for_all(joined([*"019: -", "worst", "full", "\u00b2"], most=3), examples=100)
def test_an_episode_is_the_one_that_was_named_or_is_refused(choice):
    episodes = evaluation(Path("run"), 1, 0.5, num_envs=12).episodes
    found = read_or_refused(choose_episode, episodes, choice)
    if choice in ("worst", "full"):
        assert (found.outcome == "full") == (choice == "full")
    elif found is not REFUSED or choice in ("0", "9", "11", "1:0"):
        assert [found.env, found.episode] == [*map(int, choice.split(":")), 0][:2]
