import numpy as np
import pytest
from hypothesis import strategies as st
from scipy import stats

from benchmarks.ranking_intervals import RETURNS, coverage
from stepgauge.stats.clusters import clustered_mean, unseen_rate
from stepgauge.stats.comparisons import beats, beats_paired, guarded_mean, largest_lead, paired_difference
from stepgauge.stats.intervals import mean_interval, wilson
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
    assert beats_paired(pair, pair, (0, 1.02), 0.01).tolist() == [[0, 1], [0, 0]]
    assert not beats(list(pair), (0, 1.02), 0.01).any()


def test_two_rates_that_never_disagree_still_have_an_interval():
    difference = paired_difference(np.ones(100), np.ones(100), is_rate=True)
    assert (difference.value, difference.high) == (0, pytest.approx(0.0276, abs=1e-4))


@for_all(samples)
def test_the_interquartile_mean_agrees_with_scipy(values):
    assert interquartile_mean(values) == pytest.approx(stats.trim_mean(values, 0.25), abs=1e-6)


@pytest.mark.parametrize("name", ["normal", "lognormal, sigma 1.5", "lognormal, sigma 2"])
def test_a_means_interval_holds_on_skewed_returns(name):
    held = coverage(*RETURNS[name], num_envs=256, repeats=2000)
    assert 0.92 <= held["stepgauge"] <= 0.98
    assert name == "normal" or held["t"] < 0.9


def test_an_interval_is_stretched_only_towards_the_tail():
    values = np.random.default_rng(0).lognormal(0, 1.5, 256)
    plain, ours, mirrored = mean_interval(values), *(clustered_mean(one, np.arange(256)) for one in (values, -values))
    assert (ours.low, ours.high > plain.high) == (pytest.approx(plain.low), True)
    assert (mirrored.low, mirrored.high) == pytest.approx((-ours.high, -ours.low))


def test_the_rate_that_a_sample_cannot_exclude_is_the_exact_binomial_bound():
    assert unseen_rate(256) == pytest.approx(stats.binomtest(0, 256, alternative="less").proportion_ci().high)


@pytest.mark.parametrize("paired", [False, True])
def test_one_rivals_largest_lead_is_the_t_bound_and_more_rivals_raise_it(paired):
    chosen, *rivals = np.random.default_rng(0).normal(0, 1, (11, 4000))
    rivals = [one - one.mean() + chosen.mean() for one in rivals]
    one, ten = (largest_lead(chosen, some, (-1, 1), paired, 0.975) for some in (rivals[:1], rivals))
    assert one == pytest.approx(1.96 * np.sqrt(2 / 4000), rel=0.1)
    assert ten > 1.25 * one
    assert largest_lead(chosen + 1, rivals, (-1, 1), paired, 0.975) == 0
