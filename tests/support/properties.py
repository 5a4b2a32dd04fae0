"""What the property tests share. `PROPERTY_DEPTH=50` gives each of them fifty times as many examples."""

import copy
import os

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stepgauge.base.errors import InputError

_DEPTH = int(os.environ.get("PROPERTY_DEPTH", "1"))

REFUSED = object()
GONE = object()

# Each means something to YAML, JSON, Markdown, a shell or a regular expression.
_PIECES = [*"ab01 .,:;=-_#*&!|<>?%@/\\'\"`()[]{}\n\té\U0001f9be", ": ", "- ", "null", "Infinity", "1e3"]
_ODD_VALUES = [None, True, 0, -1, 1.5, 10**30, 10**400, 1e300, "", "x", "1", [], [[]], [1], ["x"], {}, {"x": {}}]


def for_all(*strategies, examples=50):
    """The same examples on every run, with nothing judged by the clock and no database of past failures."""
    fixed = settings(
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=examples * _DEPTH,
        suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
    )
    return lambda test: fixed(given(*strategies)(test))


def joined(pieces, most=8):
    """Text made of these pieces."""
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join)


awkward_text = joined(_PIECES)
names = st.sampled_from(["a", "b", "dt", "soil", "max_speed", "x1", "größe"])


def trees(leaves, keys=names):
    """Lists and dicts nested around some leaves."""
    return st.recursive(
        leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3), max_leaves=6
    )


def _places(node, path=()):
    yield path
    for key, item in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield from _places(item, (*path, key))


def _with(document, path, value):
    if not path:
        return None if value is GONE else value
    parent = document = copy.deepcopy(document)
    for key in path[:-1]:
        parent = parent[key]
    if value is GONE:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return document


def mangled(document):
    """The document with one of its values taken out, or replaced by one of any type."""
    changes = st.tuples(st.sampled_from(list(_places(document))), st.sampled_from([GONE, *_ODD_VALUES]))
    return changes.map(lambda change: _with(document, *change))


def mistyped(text):
    """The text with a few of its characters replaced."""
    slips = st.tuples(st.integers(0, len(text)), st.integers(0, 3), joined(_PIECES, most=2))
    return slips.map(lambda slip: text[: slip[0]] + slip[2] + text[slip[0] + slip[1] :])


def read_or_refused(read, *arguments, naming=""):
    """What `read` gives, or `REFUSED` if it raises an `InputError` that has a fix and names the input."""
    try:
        return read(*arguments)
    except InputError as error:
        problem, fix = error.problem, error.fix
    assert str(naming) in problem
    assert fix
    return REFUSED
