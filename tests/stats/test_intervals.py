import numpy as np
import pytest
from hypothesis import strategies as st
from scipy import stats

from stepgauge.stats.contests import beats, beats_paired, guarded_mean
from stepgauge.stats.intervals import mean_interval, wilson
from stepgauge.stats.paired import paired_difference
from stepgauge.stats.seeds import bootstrap_iqm, interquartile_mean
from support.properties import for_all

samples = st.lists(st.floats(-1e6, 1e6), min_size=2, max_size=40)


@for_all(st.integers(1, 5000), st.floats(0, 1))
def test_wilson_agrees_with_scipy(trials, share):
    successes = round(trials * share)
    expected = stats.binomtest(successes, trials).proportion_ci(method="wilson")
    estimate = wilson(successes, trials)
    assert (estimate.low, estimate.high) == pytest.approx(expected, abs=1e-9)


@for_all(samples)
def test_a_mean_lies_within_its_t_interval_and_that_within_reach_of_the_guarded_one(values):
    estimate = mean_interval(values)
    half = stats.t.ppf(0.975, len(values) - 1) * np.std(values, ddof=1) / np.sqrt(len(values))
    assert estimate.high - estimate.value == pytest.approx(half, abs=1e-6)
    guarded = guarded_mean(np.array(values), (min(values), max(values)))
    assert guarded.low - 1e-6 <= estimate.value <= guarded.high + 1e-6


def test_too_little_data_gives_no_estimate_or_an_open_one():
    assert wilson(0, 0) is mean_interval([]) is None
    assert mean_interval([3.0]).to_json() == {"value": 3.0, "low": -np.inf, "high": np.inf}
    assert bootstrap_iqm([1, 2], np.random.default_rng(0)).high == np.inf


def test_a_sample_that_missed_a_rare_failure_does_not_beat_a_steady_one():
    lucky, steady = np.full(100, 4.95), np.full(100, 4.9)
    assert not beats([lucky, steady], (-5, 4.95), alpha=0.05).any()
    assert beats([np.tile(lucky, 50), np.tile(steady, 50)], (-5, 4.95), alpha=0.05).tolist() == [[0, 1], [0, 0]]


def test_pairing_sees_a_gap_that_the_spread_between_envs_hides():
    base = np.random.default_rng(0).uniform(0, 1, 300)
    pair = np.array([base + 0.02, base])
    assert beats_paired(pair, (0, 1.02), 0.01).tolist() == [[0, 1], [0, 0]]
    assert not beats(list(pair), (0, 1.02), 0.01).any()


def test_two_rates_that_never_disagree_still_have_an_interval():
    difference = paired_difference(np.ones(100), np.ones(100), is_rate=True)
    assert (difference.value, difference.high) == (0, pytest.approx(0.0276, abs=1e-4))


@for_all(samples)
def test_the_interquartile_mean_agrees_with_scipy(values):
    assert interquartile_mean(values) == pytest.approx(stats.trim_mean(values, 0.25), abs=1e-6)
