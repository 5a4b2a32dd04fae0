"""How often the real ranking code is right, on simulated checkpoints whose true scores are known.

    python benchmarks/ranking_error_rates.py [--repeats 1000] [--method race|default|full|tiebreak|watch] [--world NAME]

Most worlds have 40 checkpoints and 1,024 envs. A race has its default budget of half as many rollouts as checkpoints,
held-out ones included. The loop beside it plays one for each checkpoint, and takes the highest score.

race      A race by one named metric, so with no tiebreak.
default   The same with no --metric, so that the mean return breaks ties in the success rate. Each repeat is also
          ranked with no tiebreak, from the same luck.
tiebreak  A race with --tiebreak robustness, where robustness has nothing to do with the metric.
watch     Scores the checkpoints as they arrive, for a user who presses Ctrl-C on first being told that the run has
          stopped improving or has collapsed. The best is then the best of those scored.
"""

import argparse
import copy
from dataclasses import dataclass

import numpy as np

from stepgauge.ranking.config import HELD_OUT_ROLLOUTS, TIE_ROLLOUTS, RankConfig
from stepgauge.ranking.decision import DecisionInputs, decide
from stepgauge.ranking.race import RaceConfig, deal_out, race
from stepgauge.ranking.standings import CandidateEpisodes, compare_whole_batches
from stepgauge.ranking.trend import IMPROVING, trend
from stepgauge.results.contract import Contract
from stepgauge.results.episodes import Episodes, Terms
from stepgauge.results.evaluation import CheckpointInfo

CHECKPOINTS, NUM_ENVS, BUDGET = 40, 1024, 20
METHODS = ("race", "default", "full", "tiebreak", "watch")
TERMS = Terms(("goal", "fall"), ("goal",), ("goal",))
PROGRESS = np.linspace(0, 1, CHECKPOINTS)
RISE = 1 / (1 + np.exp(-14 * (PROGRESS - 0.25)))


@dataclass(frozen=True)
class World:
    """Checkpoints that succeed with known chances.

    Attributes:
        typical: The return of a success, for each checkpoint, if the metric is the return. A failure returns -5.
        tilt: How much likelier success is in the first env, and less likely in the last, as a fraction of its room.
        by_start: The fraction of episodes whose luck comes with their start, and so is the same for every checkpoint.
        shaped: Each checkpoint's return whatever the outcome, if the task has a shaped reward.
        drawn_once: Whether luck is drawn as the env is built, for each env and checkpoint, as a mass may be.
    """

    chance: np.ndarray
    typical: np.ndarray | None = None
    tilt: float = 0.0
    by_start: float = 0.0
    shaped: np.ndarray | None = None
    drawn_once: bool = False
    num_envs: int = NUM_ENVS

    @property
    def truth(self):
        return self.chance if self.typical is None else self.chance * self.typical - 5 * (1 - self.chance)

    def build(self, rng):
        """What a newly built env keeps through all its resets."""
        return rng.random((len(self.chance), self.num_envs)) if self.drawn_once else None

    def play(self, owner, rng, starts=None, built=None):
        """An env succeeds if its luck is under its owner's chance. Luck and `starts` are uniform between 0 and 1."""
        luck = rng.random(len(owner)) if built is None else built[owner, np.arange(len(owner))]
        if self.by_start and starts is not None:
            luck = np.where(rng.random(len(owner)) < self.by_start, starts, luck)
        chance = self.chance[owner]
        chance = chance + self.tilt * np.minimum(chance, 1 - chance) * np.linspace(1, -1, len(owner))
        won = luck < chance
        typical = 1.0 if self.typical is None else self.typical[owner] + 0.05 - rng.exponential(0.05, len(owner))
        zeros = np.zeros(len(owner))
        basics = {"env": np.arange(len(owner)), "episode": zeros, "length": zeros + 1, "finished": zeros + 1}
        basics |= {"nan": zeros, "return": np.where(won, typical, -5.0)}
        if self.shaped is not None:
            basics["return"] = self.shaped[owner] + rng.normal(0, 0.1, len(owner))
        return Episodes.build(basics, {"goal": won, "fall": ~won}, {}, TERMS)

    def whole_batches(self, subjects, rng, starts=None, built=None):
        """In a newly built env, from new starts, unless either is given."""
        starts = rng.random(self.num_envs) if starts is None else starts
        built = self.build(rng) if built is None else built
        tables = (self.play(np.full(self.num_envs, one.iteration), rng, starts, built) for one in subjects)
        return [CandidateEpisodes(one, {"": table}) for one, table in zip(subjects, tables, strict=True)]


def wobble(size, seed):
    return np.random.default_rng(seed).normal(0, size, CHECKPOINTS)


CLOSE = np.r_[np.linspace(0.1, 0.7, 10), np.random.default_rng(6).uniform(0.76, 0.88, 20)]
SHAPED = np.r_[np.linspace(0.1, 0.45, 10), np.random.default_rng(7).uniform(0.48, 0.52, 20)]
WORLDS = {
    "late collapse": World(np.clip(0.9 * RISE - 3 * np.maximum(PROGRESS - 0.75, 0) + wobble(0.01, 1), 0.01, 1)),
    "plateau": World(0.8 * np.minimum(PROGRESS * 6 + 0.05, 1) + wobble(0.008, 2)),
    "near 99%": World(np.clip(0.99 * RISE + wobble(0.003, 3), 0.01, 0.999)),
    "all tied": World(np.full(CHECKPOINTS, 0.7)),
    # A trap: later checkpoints return more when all goes well, and fail more often, so small samples favour them.
    "skewed returns": World(RISE * (1 - 0.04 * np.maximum(PROGRESS - 0.62, 0)), typical=4.7 + 0.2 * PROGRESS),
    # A held-out evaluation often meets no failure at all, and then has next to no variance.
    "rare failures": World(
        np.where(PROGRESS < 0.5, RISE, 0.999) + 0.001 * (PROGRESS == 1), typical=5 - 0.05 * PROGRESS
    ),
    "harder by env index": World(0.6 * np.minimum(PROGRESS * 3 + 0.05, 1) + wobble(0.015, 4), tilt=0.9),
    "plateau with hard starts": World(0.8 * np.minimum(PROGRESS * 6 + 0.05, 1) + wobble(0.008, 2), by_start=0.9),
    # The hardest case for the shortfall: the best is easily missed, and many others may win by luck.
    "one just ahead": World(np.where(np.arange(CHECKPOINTS) == 17, 0.75, 0.7)),
    # Few envs, so that most checkpoints are too little tested to be dropped, and a return that does not follow success.
    "76% to 88% on 256 envs": World(CLOSE, shaped=SHAPED, num_envs=256),
    "return opposes success": World(CLOSE, shaped=np.r_[SHAPED[:10], 0.5 - (CLOSE[10:] - 0.82) / 3], num_envs=256),
    "return opposes near 99%": World(
        np.clip(0.99 * RISE + wobble(0.003, 3), 0.01, 0.999), shaped=0.5 * RISE - 10 * wobble(0.003, 3)
    ),
    "drawn once": World(np.full(30, 0.8), shaped=np.linspace(0.1, 0.7, 30), drawn_once=True, num_envs=256),
}
PERTURBED = World(np.random.default_rng(5).uniform(0.3, 0.8, CHECKPOINTS))
"""Each checkpoint's true robustness."""


def one_ranking(world, method, rng):
    """Rank once through the real code. Returns the ranking, and the rollouts that it played."""
    count, num_envs = len(world.chance), world.num_envs
    subjects = [CheckpointInfo(str(index), str(index), iteration=index) for index in range(count)]
    metric = "mean_return" if world.typical is not None else None if method == "default" else "success_rate"
    config = RankConfig(metric, tiebreak="robustness" if method == "tiebreak" else None)
    criteria, rollouts, state = config.criteria(TERMS, []), 0, IMPROVING
    starts = search_starts = rng.random(num_envs)
    built, held_out_rng = world.build(rng), np.random.default_rng(rng.integers(2**31))

    def play_shared(owner, is_replay):
        nonlocal rollouts, starts
        rollouts += 1
        starts = starts if is_replay else rng.random(num_envs)
        return {"": world.play(owner, rng, starts, built)}

    def held_out(chosen, attempt):
        nonlocal rollouts
        rollouts += len(chosen)
        return world.whole_batches(chosen, held_out_rng)

    def sweep(finalists, number):
        nonlocal rollouts
        rollouts += 1
        owner = rng.permutation(np.resize([one.iteration for one in finalists], num_envs))
        blocks = deal_out({"": PERTURBED.play(owner, rng)}, owner, rng)
        return [CandidateEpisodes(one, blocks[one.iteration]) for one in finalists]

    if method in ("race", "default", "tiebreak"):
        budget, tie_budget = count // 2 - HELD_OUT_ROLLOUTS, TIE_ROLLOUTS if method == "tiebreak" else 0
        standings = race(subjects, play_shared, criteria, RaceConfig(num_envs, budget, tie_budget=tie_budget), rng)
    else:
        entries = []
        while len(entries) < count and state == IMPROVING:
            entries += world.whole_batches([subjects[len(entries)]], rng, search_starts, built)
            state = trend(entries, config).state if method == "watch" else state
        standings, rollouts = compare_whole_batches(entries, criteria), len(entries)
    contracts = {"": Contract("simulated", "", "", "", "cpu", num_envs, 1, 0, 0, 1, TERMS.success)}
    return decide(standings, DecisionInputs(method, criteria, contracts, None, None, held_out, sweep)), rollouts


def simulate(world, repeats, method="race", seed=0):
    """One value a repeat for each figure of the table."""
    rng = np.random.default_rng(seed)
    rows = []
    for _ in range(repeats):
        same_luck = copy.deepcopy(rng)
        ranking, rollouts = one_ranking(world, method, rng)
        has_ties = ranking.tiebreak or "showing ties" in ranking.ending  # Otherwise the two do the very same.
        untied = one_ranking(world, "race", same_luck)[0] if method == "default" and has_ties else ranking
        truth, pick, comparison = world.truth[: len(ranking.candidates)], int(ranking.pick), ranking.comparison
        starts, built = rng.random(world.num_envs), world.build(rng)
        batches = (world.play(np.full(world.num_envs, index), rng, starts, built) for index in range(len(truth)))
        scores = [batch["term/goal" if world.typical is None else "return"].mean() for batch in batches]
        loop_pick = rng.choice(np.flatnonzero(scores == np.max(scores)))
        gap = truth[int(comparison.challenger)] - truth[int(comparison.comparator)]
        rows.append(
            {
                "kept": str(truth.argmax()) in ranking.top_group,
                "group": len(ranking.top_group),
                "regret": truth.max() - truth[pick],
                "untied regret": truth.max() - truth[int(untied.pick)],
                "loop regret": truth.max() - truth[loop_pick],
                "covered": ranking.confirmation.low <= truth[pick] <= ranking.confirmation.high,
                "difference covered": comparison.difference is None
                or comparison.difference.low <= gap <= comparison.difference.high,
                "shortfall": ranking.shortfall,
                "shortfall held": truth.max() - truth[pick] <= ranking.shortfall,
                "rollouts": rollouts,
                "gave way": comparison.gave_way,
                "robustness gained": PERTURBED.truth[pick] - PERTURBED.truth[loop_pick],
                "missed by stopping": world.truth.max() - truth.max(),
            }
        )
    return {name: np.array([row[name] for row in rows], dtype=float) for name in rows[0]}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=1000)
    parser.add_argument("--method", choices=METHODS, default="race")
    parser.add_argument("--world", action="append", choices=WORLDS, help="only this one (repeatable)")
    args = parser.parse_args()

    def rate(values):
        return f"{values.mean():.1%}"

    def mean(values):
        return f"{values.mean():.1f}"

    def hundredths(values):
        return f"{100 * values.mean():.2f} ± {100 * values.std() / np.sqrt(len(values)):.2f}"

    columns = {
        "Best in top group": ("kept", rate),
        "Group size": ("group", mean),
        "Regret": ("regret", hundredths),
        "Loop's regret": ("loop regret", hundredths),
        "Score covered": ("covered", rate),
        "Difference covered": ("difference covered", rate),
        "Shortfall": ("shortfall", lambda values: mean(100 * values)),
        "Shortfall held": ("shortfall held", rate),
        "Rollouts": ("rollouts", mean),
    }
    if args.method == "default":
        columns["Regret with no tiebreak"] = "untied regret", hundredths
    if args.method == "tiebreak":
        columns["Robustness over the loop's pick"] = "robustness gained", hundredths
    if args.method == "watch":
        columns["Missed by stopping"] = "missed by stopping", hundredths
    print(f"| Checkpoints | {' | '.join(columns)} |\n{'|---' * (1 + len(columns))}|")
    for name in args.world or WORLDS:
        runs = simulate(WORLDS[name], args.repeats, args.method)
        print(f"| {name} | {' | '.join(show(runs[key]) for key, show in columns.values())} |", flush=True)
    print("\nRegret, shortfall and robustness are in hundredths, the first and last with their standard errors.")


if __name__ == "__main__":
    main()
