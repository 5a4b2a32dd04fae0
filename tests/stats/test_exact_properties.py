"""The exact tests, beside SciPy's."""

import pytest
from hypothesis import strategies as st
from scipy import stats

from stepgauge.stats.exact import chance_of_at_least, fisher_test, sign_test, signed_rank_test
from support.properties import for_all

counts = st.integers(0, 300)


@for_all(counts, counts)
def test_the_sign_test_is_the_binomial_tail(wins, losses):
    assert sign_test(wins, losses) == pytest.approx(stats.binom.sf(wins - 1, wins + losses, 0.5), rel=1e-8)


@for_all(st.lists(st.integers(-99, 99).filter(bool), min_size=1, max_size=20, unique_by=abs))
def test_the_signed_rank_test_agrees_with_scipys(differences):
    expected = stats.wilcoxon(differences, alternative="greater", method="exact")[1]
    assert signed_rank_test([0, *differences]) == pytest.approx(expected)


@for_all(counts, counts, counts, counts)
def test_fishers_test_agrees_with_scipys(hits, misses, other_hits, other_misses):
    expected = stats.fisher_exact([[hits, misses], [other_hits, other_misses]], "greater")[1]
    assert fisher_test(hits, hits + misses, other_hits, other_hits + other_misses) == pytest.approx(expected, rel=1e-8)


@for_all(st.integers(0, 30), st.integers(0, 20), st.floats(0.01, 0.99), st.integers(0, 5))
def test_trials_of_equal_chance_are_binomial_and_sure_ones_only_add(hits, trials, chance, sure):
    chances = [chance] * trials + [1.0] * sure + [0.0]
    assert chance_of_at_least(hits + sure, chances) == pytest.approx(stats.binom.sf(hits - 1, trials, chance))
