"""The exact tests, beside SciPy's."""

import pytest
from hypothesis import strategies as st
from scipy import stats

from stepgauge.stats.exact import chance_of_at_least, fisher_test, sign_test
from support.properties import for_all

counts = st.integers(0, 300)


@for_all(counts, counts)
def test_the_sign_test_is_the_binomial_tail(wins, losses):
    assert sign_test(wins, losses) == pytest.approx(stats.binom.sf(wins - 1, wins + losses, 0.5), rel=1e-8)


@for_all(counts, counts, counts, counts)
def test_fishers_test_agrees_with_scipys(hits, misses, other_hits, other_misses):
    expected = stats.fisher_exact([[hits, misses], [other_hits, other_misses]], "greater")[1]
    assert fisher_test(hits, hits + misses, other_hits, other_hits + other_misses) == pytest.approx(expected, rel=1e-8)


@for_all(st.integers(0, 30), st.integers(0, 20), st.floats(0.01, 0.99), st.integers(0, 5))
def test_trials_of_equal_chance_are_binomial_and_sure_ones_only_add(hits, trials, chance, sure):
    chances = [chance] * trials + [1.0] * sure + [0.0]
    assert chance_of_at_least(hits + sure, chances) == pytest.approx(stats.binom.sf(hits - 1, trials, chance))
