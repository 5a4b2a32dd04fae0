import numpy as np
import pytest

from stepgauge.results.series import SampleSeries


def test_days_of_samples_stay_bounded_with_exact_statistics_and_the_spike_in_place():
    readings = np.random.default_rng(0).uniform(1, 2, 3 * 86400)
    readings[100_000] = 50
    series = SampleSeries()
    for second, reading in enumerate(readings.tolist()):
        series.add(second, reading)
    assert 128 <= len(series.points) <= 256
    assert (series.n, series.peak) == (len(readings), 50)
    assert (series.mean, series.std) == pytest.approx((readings.mean(), readings.std(ddof=1)))
    assert np.average([p.mean for p in series.points], weights=[p.weight for p in series.points]) == pytest.approx(
        series.mean
    )
    spike = max(series.points, key=lambda point: point.peak)
    assert (spike.peak, spike.time - spike.weight < 100_000 <= spike.time) == (50, True)
    assert series.points[-1].time == len(readings) - 1


def test_a_brief_sample_weighs_little():
    series = SampleSeries()
    series.add(9, 100, weight=9)
    series.add(10, 0, weight=1)
    assert series.mean == 90
