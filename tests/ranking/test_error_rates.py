"""A quick form of the simulation in benchmarks/, through the real ranking code."""

import numpy as np
import pytest
from scipy.stats import binom

from benchmarks.ranking_error_rates import BUDGET, TERMS, WORLDS, World, one_ranking, simulate
from stepgauge.ranking.config import RankConfig
from stepgauge.ranking.race import RaceConfig, deal_out, race
from stepgauge.results.evaluation import CheckpointInfo

REPEATS = 20


@pytest.mark.parametrize("name", WORLDS)
def test_a_race_keeps_its_promises(name):
    runs = simulate(WORLDS[name], REPEATS)
    fewest = binom.ppf(0.005, REPEATS, 0.95)  # A true 95% falls below this once in 200 times.
    assert runs["kept"].mean() >= 0.95
    assert runs["shortfall held"].mean() >= 0.95
    assert runs["covered"].sum() >= fewest
    assert runs["difference covered"].sum() >= fewest
    assert (runs["rollouts"] - runs["gave way"]).max() <= BUDGET
    extra = runs["regret"] - runs["loop regret"]
    documented = 0.004 if name == "plateau with hard starts" else 0.0  # The one world where the loop chooses better.
    assert extra.mean() <= documented + 2.5 * extra.std() / np.sqrt(REPEATS)


def test_a_race_drops_the_clearly_worse():
    assert simulate(WORLDS["late collapse"], 3)["group"].max() <= 20


def test_one_that_passes_a_tight_gate_but_scores_far_lower_is_not_tied():
    """No stream that it parts with a rival is long enough to prove such a gate at the race's own level."""
    world = World(np.ones(10), typical=np.array([-19.0, *np.linspace(4.94, 4.95, 9)]))
    rng = np.random.default_rng(0)
    subjects = [CheckpointInfo(str(index), str(index)) for index in range(10)]
    criteria = RankConfig("mean_return", gates=["fall<=0.02"]).criteria(TERMS, [])
    standings = race(subjects, lambda owner, _: {"": world.play(owner, rng)}, criteria, RaceConfig(1024, 9), rng)
    assert criteria.objection(standings.entries[0].sample) is None
    assert standings.group
    assert 0 not in standings.group


def test_whole_batches_keep_the_best_when_returns_are_skewed():
    runs = simulate(WORLDS["skewed returns"], 10, method="full")
    assert runs["kept"].all()
    assert runs["group"].max() < 30


def test_the_start_of_a_candidates_part_is_not_the_low_numbered_envs():
    rng = np.random.default_rng(0)
    owner = rng.integers(2, size=1024)
    parts = deal_out({"": WORLDS["plateau"].play(owner, rng)}, owner, rng)
    assert sorted(parts[1][""]["env"]) == np.flatnonzero(owner == 1).tolist()
    assert parts[1][""]["env"][:100].mean() == pytest.approx(512, abs=90)


def test_a_tiebreak_gains_robustness_and_keeps_its_shortfall():
    runs = simulate(WORLDS["near 99%"], 12, method="tiebreak")
    assert runs["robustness gained"].mean() > 0.05
    assert runs["regret"].max() <= 0.01
    assert runs["shortfall held"].all()


@pytest.mark.parametrize("name", ["76% to 88% on 256 envs", "return opposes success", "return opposes near 99%"])
def test_the_default_tiebreak_costs_next_to_nothing(name):
    runs = simulate(WORLDS[name], 10, method="default")
    assert (runs["regret"] - runs["untied regret"]).mean() <= 0.005


def test_a_races_table_does_not_contradict_itself():
    rng, undertested = np.random.default_rng(0), 0
    for name in ("near 99%", "plateau", "harder by env index") * 5:
        rows = one_ranking(WORLDS[name], "race", rng)[0].candidates
        behind, tied = ([row for row in rows if row.standing == standing] for standing in ("behind", "tied"))
        assert all("lost to" in row.detail for row in behind)
        behind = [row for row in behind if "held-out" not in row.detail]  # The table's scores are the search's.
        assert not any(b.estimate.value >= t.estimate.value and b.episodes <= t.episodes for b in behind for t in tied)
        standings = {(row.estimate, row.episodes, row.standing, row.undertested) for row in tied}
        assert len(standings) == len({standing[:2] for standing in standings})
        close = [row.estimate for row in tied if not row.undertested]
        assert all(one.high >= rows[0].estimate.low for one in close)
        undertested += len(tied) - len(close)
    assert undertested


def test_finalists_meet_the_same_starts_and_nobody_meets_one_twice():
    rng, world, seeds = np.random.default_rng(0), WORLDS["plateau"], []

    def play(owner, is_replay):
        seeds.append(seeds[-1] if is_replay else len(seeds))
        for env, index in enumerate(owner):
            met[index].append((seeds[-1], env))
        return {"": world.play(owner, rng)}

    met, subjects = [[] for _ in range(40)], [CheckpointInfo(str(index), str(index)) for index in range(40)]
    race(subjects, play, RankConfig(margin=0).criteria(TERMS, []), RaceConfig(1024, 18), rng)
    assert [len(set(starts)) for starts in met] == list(map(len, met))
    second, first = map(set, sorted(met, key=len)[-2:])
    assert len(first & second) > 0.6 * len(second)
