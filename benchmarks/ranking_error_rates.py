"""How often the real ranking code is right, on simulated checkpoints whose true scores are known.

    python benchmarks/ranking_error_rates.py [--repeats 1000] [--method race]

40 checkpoints and 1,024 envs. The race has its default budget of 20 rollouts, confirmation included. The loop
beside it plays 40, and takes the highest score.
"""

import argparse
from dataclasses import dataclass

import numpy as np

from stepgauge.ranking.config import RankConfig
from stepgauge.ranking.decision import DecisionInputs, decide
from stepgauge.ranking.race import RaceConfig, race
from stepgauge.ranking.standings import CandidateEpisodes, compare_whole_batches
from stepgauge.results.contract import Contract
from stepgauge.results.episodes import Episodes, Terms
from stepgauge.results.evaluation import CheckpointInfo

CHECKPOINTS, NUM_ENVS, BUDGET = 40, 1024, 20
TERMS = Terms(("goal", "fall"), ("goal",), ("goal",))
PROGRESS = np.linspace(0, 1, CHECKPOINTS)
RISE = 1 / (1 + np.exp(-14 * (PROGRESS - 0.25)))


@dataclass(frozen=True)
class World:
    """Checkpoints that succeed with known chances.

    Attributes:
        typical: The return of a success, for each checkpoint, if the metric is the return. A failure returns -5.
        tilt: How much likelier success is in the first env, and less likely in the last, as a share of its room.
    """

    chance: np.ndarray
    typical: np.ndarray | None = None
    tilt: float = 0.0

    @property
    def truth(self):
        return self.chance if self.typical is None else self.chance * self.typical - 5 * (1 - self.chance)

    def play(self, owner, rng):
        chance = self.chance[owner]
        chance = chance + self.tilt * np.minimum(chance, 1 - chance) * np.linspace(1, -1, len(owner))
        won = rng.random(len(owner)) < chance
        typical = 1.0 if self.typical is None else self.typical[owner] + 0.05 - rng.exponential(0.05, len(owner))
        zeros = np.zeros(len(owner))
        basics = {"env": np.arange(len(owner)), "episode": zeros, "length": zeros + 1, "finished": zeros + 1}
        basics |= {"nan": zeros, "return": np.where(won, typical, -5.0)}
        return Episodes.build(basics, {"goal": won, "fall": ~won}, {}, TERMS)


def wobble(size, seed):
    return np.random.default_rng(seed).normal(0, size, CHECKPOINTS)


WORLDS = {
    "late collapse": World(np.clip(0.9 * RISE - 3 * np.maximum(PROGRESS - 0.75, 0) + wobble(0.01, 1), 0.01, 1)),
    "plateau": World(0.8 * np.minimum(PROGRESS * 6 + 0.05, 1) + wobble(0.008, 2)),
    "near 99%": World(np.clip(0.99 * RISE + wobble(0.003, 3), 0.01, 0.999)),
    "all tied": World(np.full(CHECKPOINTS, 0.7)),
    # A trap: later checkpoints return more when all goes well, and fail more often, so small samples favour them.
    "skewed returns": World(RISE * (1 - 0.04 * np.maximum(PROGRESS - 0.62, 0)), typical=4.7 + 0.2 * PROGRESS),
    # A confirmation often meets no failure at all, and then has next to no variance.
    "rare failures": World(
        np.where(PROGRESS < 0.5, RISE, 0.999) + 0.001 * (PROGRESS == 1), typical=5 - 0.05 * PROGRESS
    ),
    "harder by env index": World(0.6 * np.minimum(PROGRESS * 3 + 0.05, 1) + wobble(0.015, 4), tilt=0.9),
}


def one_ranking(world, method, rng):
    """Rank once through the real code. Returns the ranking and the rollouts that it played."""
    subjects = [CheckpointInfo(str(index), str(index), iteration=index) for index in range(CHECKPOINTS)]
    criteria = RankConfig("success_rate" if world.typical is None else "mean_return").criteria(TERMS, [])
    played = []

    def play(owner):
        played.append(owner)
        return world.play(owner, rng)

    def whole_batches(chosen):
        return [CandidateEpisodes(subject, {"": play(np.full(NUM_ENVS, subject.iteration))}) for subject in chosen]

    if method == "race":
        standings = race(subjects, play, criteria, RaceConfig(NUM_ENVS, 1, BUDGET - 2), rng)
    else:
        standings = compare_whole_batches(whole_batches(subjects), criteria)
    contract = Contract("simulated", "", "", "", "cpu", NUM_ENVS, 1, 0, 0, 1, TERMS.success)
    return decide(standings, DecisionInputs(method, criteria, {"": contract}, confirm=whole_batches)), len(played)


def simulate(world, repeats, method="race", seed=0):
    """One value a repeat for each figure of the table."""
    rng = np.random.default_rng(seed)
    truth = world.truth
    best = int(truth.argmax())
    rows = []
    for _ in range(repeats):
        ranking, rollouts = one_ranking(world, method, rng)
        pick, comparison = int(ranking.pick), ranking.comparison
        batches = (world.play(np.full(NUM_ENVS, index), rng) for index in range(CHECKPOINTS))
        scores = [batch["term/goal" if world.typical is None else "return"].mean() for batch in batches]
        loop_pick = rng.choice(np.flatnonzero(scores == np.max(scores)))
        gap = truth[pick] - truth[int(comparison.comparator)]
        rows.append(
            {
                "kept": str(best) in ranking.top_group,
                "group": len(ranking.top_group),
                "regret": truth[best] - truth[pick],
                "loop regret": truth[best] - truth[loop_pick],
                "covered": ranking.confirmation.low <= truth[pick] <= ranking.confirmation.high,
                "difference covered": comparison.difference is None
                or comparison.difference.low <= gap <= comparison.difference.high,
                "rollouts": rollouts,
            }
        )
    return {name: np.array([row[name] for row in rows], dtype=float) for name in rows[0]}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=1000)
    parser.add_argument("--method", choices=("race", "full"), default="race")
    args = parser.parse_args()
    print("| Checkpoints | Best in top group | Group size | Regret | Loop's regret ", end="")
    print("| Score covered | Difference covered | Rollouts |")
    print("|---" * 8 + "|")
    for name, world in WORLDS.items():
        runs = simulate(world, args.repeats, args.method)
        regrets = [100 * runs[key] for key in ("regret", "loop regret")]
        cells = [name, f"{runs['kept'].mean():.1%}", f"{runs['group'].mean():.1f}"]
        cells += [f"{one.mean():.2f} ± {one.std() / np.sqrt(len(one)):.2f}" for one in regrets]
        cells += [f"{runs[key].mean():.1%}" for key in ("covered", "difference covered")]
        print(f"| {' | '.join(cells)} | {runs['rollouts'].mean():.1f} |", flush=True)
    print("\nRegret is in hundredths, with its standard error.")


if __name__ == "__main__":
    main()
