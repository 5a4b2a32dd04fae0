from hypothesis import example
from hypothesis import strategies as st

from stepgauge.sims.overrides import apply_overrides, override_word, parse_overrides
from support.properties import REFUSED, awkward_text, for_all, joined, names, read_or_refused, trees

scalars = st.none() | st.booleans() | st.integers() | st.floats()


def overridden(word):
    config = {"count": 2, "dt": 0.5, "fast": False, "name": "a", "gravity": (0.0, -9.8)}
    apply_overrides(config, parse_overrides([word]), "env")
    return config


@for_all(st.lists(names, min_size=1, max_size=3), trees(scalars | awkward_text).filter(lambda v: type(v) is not str))
@example(["a"], ["\U0001f9be"])
def test_a_value_comes_through_its_word(key, value):
    [found] = parse_overrides([override_word(".".join(["agent", *key]), value)])
    assert (found.section, found.key, repr(found.value)) == ("agent", tuple(key), repr(value))


@for_all(awkward_text.map(str.strip), examples=150)
def test_text_with_no_brackets_or_quotes_around_it_stays_as_typed(text):
    is_marked = text.startswith(("[", "{", "'", '"', "!!")) or (text.startswith("(") and "," in text)
    if not is_marked and text != "null":
        assert overridden(f"name={text}")["name"] == text


@for_all(
    st.sampled_from(["count", "dt", "fast", "gravity", "gravity.1", "gravity.2", "dt.x", "", "env."]),
    awkward_text | joined(["-", "9" * 200, ".", "e", "inf", "true"], most=3),
    examples=100,
)
def test_any_word_keeps_the_kind_of_its_setting_or_is_refused(key, text):
    config = read_or_refused(overridden, f"{key}={text}")
    if config is not REFUSED:
        assert type(config["fast"]) in (bool, type(None))
        assert type(config["gravity"]) in (tuple, type(None))
        assert not {type(config["count"]), type(config["dt"])} & {str, bool}
