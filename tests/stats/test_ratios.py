import math

import numpy as np
import pytest
from scipy import stats

from stepgauge.stats.changepoints import change_points, noise_within_levels
from stepgauge.stats.ratios import Noise, holm, log_ratio


def test_equal_sides_give_scipys_welch_test():
    a, b = [100, 104, 97, 101, 99], [88, 95, 80, 91, 85]
    welch = stats.ttest_ind(np.log(b), np.log(a), equal_var=False, alternative="less")
    found = log_ratio(a, b)
    assert (-found).p_above(0) == pytest.approx(welch.pvalue)
    assert found.estimate().value == pytest.approx(stats.gmean(b) / stats.gmean(a))


@pytest.mark.parametrize("sizes", [(5, 5), (20, 2), (6, 1)])
def test_the_far_tail_is_honest_whatever_the_sizes(sizes):
    random = np.random.default_rng(0)
    found = [log_ratio(*(random.lognormal(0, 0.05, size) for size in sizes)).p_above(0) for _ in range(4000)]
    assert np.mean(np.array(found) < 0.005) < 0.008


def test_one_launch_a_side_needs_outside_noise():
    assert log_ratio([100], [50]).estimate().high == math.inf
    assert log_ratio([100], [50], Noise(0.02, 1000)).estimate().high == pytest.approx(
        0.5 * math.exp(1.962 * 0.02 * 2**0.5), 1e-3
    )


def test_holm():
    assert holm([0.01, 0.04, 0.03], [1, 1, 1]) == pytest.approx([0.03, 0.06, 0.06])
    assert holm([0.01, 0.01], [0.8, 0.2]) == pytest.approx([0.0125, 0.0125])


def series(levels, seed, spread=0.026):
    return np.log(levels) + np.random.default_rng(seed).normal(0, spread, len(levels))


@pytest.mark.parametrize("size", [8, 30, 300])
def test_noise_alone_rarely_has_a_change_point(size):
    assert sum(bool(change_points(series([1] * size, seed, 0.08), 0.05, 0.02)) for seed in range(300)) <= 6


def test_steps_are_placed_even_when_one_is_soon_reverted():
    levels = [1] * 400 + [0.8] * 4 + [1] * 300 + [1.3] * 100
    assert [change_points(series(levels, seed), 0.05, 0.02) for seed in range(20)] == [[400, 404, 704]] * 20


def test_outliers_and_small_steps_are_no_change():
    levels = np.array([1.0] * 200 + [1.02] * 200)
    levels[[0, 50, 120, 121, 399]] = 0.4
    assert change_points(series(levels, 1, 0.005), 0.05, 0.02) == []


def test_noise_leaves_out_the_steps():
    assert noise_within_levels(series([1] * 200 + [2] * 200, 0), [200]).spread == pytest.approx(0.026, rel=0.1)
    assert noise_within_levels([0.0, 0.1], []) is None
