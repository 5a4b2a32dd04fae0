import math

import numpy as np
import pytest
from hypothesis import assume
from hypothesis import strategies as st
from scipy import stats

from stepgauge.stats.changepoints import SHORTEST_LEVEL, change_points, noise_within_levels
from stepgauge.stats.clusters import clustered_mean, clustered_rate
from stepgauge.stats.comparisons import beats, beats_paired, paired_difference, room_above
from stepgauge.stats.intervals import mean_interval, wilson
from stepgauge.stats.ratios import geometric_interval, geometric_mean, holm, log_ratio
from stepgauge.stats.seeds import bootstrap_iqm
from support.properties import for_all

generators = st.integers(0, 2**32).map(np.random.default_rng)
speeds = st.lists(st.floats(1, 1000), min_size=2, max_size=8)


def parts(estimate):
    return [estimate.value, estimate.low, estimate.high]


@for_all(speeds, speeds, st.floats(1e-3, 1e3))
def test_a_ratio_turns_over_with_its_sides_and_knows_no_unit(a, b, unit):
    found, scaled = log_ratio(a, b), log_ratio(np.multiply(a, unit), np.multiply(b, unit))
    assert math.exp(found.value) == pytest.approx(stats.gmean(b) / stats.gmean(a))
    assert vars(-log_ratio(b, a)) == pytest.approx(vars(found))
    assert vars(scaled) == pytest.approx(vars(found), abs=1e-9)


@for_all(generators, st.integers(2, 9), st.integers(2, 9))
def test_a_ratio_is_never_surer_than_welchs_test(rng, size_a, size_b):
    a, b = rng.lognormal(0, 0.1, size_a), rng.lognormal(0.1, 0.2, size_b)
    found, welch = log_ratio(a, b), stats.ttest_ind(np.log(b), np.log(a), equal_var=False)
    assume(min(np.log(a).std(), np.log(b).std()) > 0.001)
    assert 2 * min(found.p_above(0), (-found).p_above(0)) >= welch.pvalue - 1e-9


@for_all(speeds)
def test_a_geometric_mean_agrees_with_scipy_and_lies_midway_on_a_log_scale(values):
    found = geometric_interval(values)
    assert [geometric_mean(values), found.value, math.sqrt(found.low * found.high)] == pytest.approx(
        [stats.gmean(values)] * 3
    )


@for_all(st.lists(st.tuples(st.floats(0, 1), st.floats(0.01, 1)), min_size=1, max_size=5))
def test_holm_is_the_closure_of_weighted_bonferroni_tests(tests):
    groups = [[i for i in range(len(tests)) if mask >> i & 1] for mask in range(1, 2 ** len(tests))]

    def bonferroni(group):
        return min(1, sum(tests[i][1] for i in group) * min(tests[i][0] / tests[i][1] for i in group))

    expected = [max(bonferroni(group) for group in groups if i in group) for i in range(len(tests))]
    assert holm(*zip(*tests, strict=True)) == pytest.approx(expected)


@for_all(generators, st.integers(2, 60), st.integers(1, 5))
def test_repeating_each_envs_episode_adds_no_certainty(rng, envs, repeats):
    returns = rng.normal(size=envs)
    values, env = np.repeat(returns, repeats), np.repeat(np.arange(envs), repeats)
    assert parts(clustered_mean(values, env)) == pytest.approx(parts(clustered_mean(returns, np.arange(envs))))
    assert envs >= 30 or parts(clustered_mean(values, env)) == pytest.approx(parts(mean_interval(returns)))
    assert parts(clustered_rate(values > 0, env)) == pytest.approx(parts(wilson((returns > 0).sum(), envs)))


@for_all(generators, st.integers(2, 30))
def test_a_paired_difference_agrees_with_scipy_and_one_of_rates_stays_in_bounds(rng, size):
    a, b = rng.normal(size=(2, size))
    assert parts(paired_difference(a, b))[1:] == pytest.approx(list(stats.ttest_rel(a, b).confidence_interval()))
    rates = paired_difference(a > 0, b > 1, is_rate=True)
    assert -1 <= rates.low <= rates.value <= rates.high <= 1
    assert rates.low < rates.high


@for_all(generators, st.integers(2, 60))
def test_only_a_higher_mean_wins_and_the_beaten_have_no_room_above(rng, size):
    samples = rng.normal(rng.normal(0, 2, (4, 1)), 1, (4, size))
    extremes, means = (samples.min(), samples.max()), samples.mean(axis=1)
    wins = beats(list(samples), extremes, 0.05)
    assert not ((wins | beats_paired(samples, samples, extremes, 0.05)) & (means[:, None] <= means)).any()
    assert (beats(list(samples), extremes, 0.01) <= wins).all()
    assert ((room_above(list(samples), 0, extremes, 0.05) < 0) == wins[0]).all()


@for_all(st.lists(st.integers(-100, 100), min_size=3, max_size=8), st.integers(-100, 100), examples=20)
def test_a_bootstrap_interval_stays_among_the_scores_and_moves_with_them(scores, shift):
    found, moved = (bootstrap_iqm(np.add(scores, by), np.random.default_rng(0)) for by in (0, shift))
    assert min(scores) <= found.low <= found.value <= found.high <= max(scores)
    assert parts(moved) == pytest.approx(np.add(parts(found), shift), abs=1e-9)


@for_all(generators, st.lists(st.integers(8, 40), min_size=1, max_size=4), st.floats(-20, 20))
def test_clear_steps_are_found_where_they_are_at_any_level(rng, lengths, level):
    series = level + np.repeat(np.arange(len(lengths)) % 2, lengths) + rng.uniform(-0.01, 0.01, sum(lengths))
    changes = change_points(series, 0.05, 0.02)
    assert changes == np.cumsum(lengths)[:-1].tolist()
    assert noise_within_levels(series, changes).spread < 0.012


@for_all(st.lists(st.floats(-5, 5), max_size=30))
def test_no_level_of_any_series_is_too_short(series):
    changes = change_points(series, 0.05, 0.02)
    assert not changes or np.diff([0, *changes, len(series)]).min() >= SHORTEST_LEVEL
