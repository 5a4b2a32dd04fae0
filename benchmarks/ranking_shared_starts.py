"""How much better a race chooses because it replays seeds, so that its finalists meet the same starts.

    bash tests/real/stacks/isaaclab.sh benchmarks/ranking_shared_starts.py RUN --metric mean_return
    python benchmarks/ranking_shared_starts.py RUN --metric success_rate

The run's later checkpoints each play one large pool of starts. The real race is then run many times on draws from
that pool, and a checkpoint's mean over the whole pool is taken as its true score.
Beside it runs the same race with new starts in every rollout.
"""

import argparse
import tempfile

import numpy as np

import stepgauge
from stepgauge.ranking.config import RankConfig
from stepgauge.ranking.race import RaceConfig, race
from stepgauge.results.episodes import Episodes
from stepgauge.runs.folder import open_run


def regret(pool, subjects, criteria, replays, num_envs, rng):
    """Of one race. `pool` has each checkpoint's rows in turn."""
    size, starts = len(pool) // len(subjects), np.zeros(num_envs, dtype=int)

    def play(owner, is_replay):
        if not (is_replay and replays):
            starts[:] = rng.integers(size, size=num_envs)
        rows = pool.take(owner * size + starts)
        return {"": Episodes({**rows.columns, "env": np.arange(num_envs)}, rows.terms)}

    standings = race(subjects, play, criteria, RaceConfig(num_envs, max(3, len(subjects) // 2 - 2)), rng)
    truth = criteria.metric.values(pool).reshape(len(subjects), -1).mean(axis=1)
    return truth.max() - truth[standings.group[0]]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("--metric", default="mean_return")
    parser.add_argument("--last", type=int, default=16, help="how many checkpoints")
    parser.add_argument("--pool", type=int, default=2048, help="starts")
    parser.add_argument("--num_envs", type=int, default=1024, help="of the simulated races")
    parser.add_argument("--repeats", type=int, default=2000)
    parser.add_argument("--output_path", help="keeps the episodes for another time")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        flags = {"num_envs": args.pool, "device": "cpu", "output_path": args.output_path or folder}
        ranking = stepgauge.rank(
            open_run(args.run).checkpoints[-args.last :], metric=args.metric, method="full", **flags
        )
        saved = [stepgauge.load_evaluation(one.results[0]) for one in ranking.candidates]
    joined, subjects = Episodes.join([one.episodes for one in saved]), [one.subject for one in saved]
    pool = Episodes(
        {name: values for name, values in joined.columns.items() if "/" not in name or name.startswith("term/")},
        joined.terms,
    )
    criteria = RankConfig(args.metric).criteria_for(pool)
    scores = [criteria.metric.values(one.episodes) for one in saved[:5]]
    leaders = np.corrcoef(scores)[np.triu_indices(len(scores), 1)]
    low, middle, high = np.nanquantile(leaders, [0, 0.5, 1])
    print(f"Correlation among the {len(scores)} leaders: median {middle:.2f}, from {low:.2f} to {high:.2f}")
    for scheme, replays in {"new starts": False, "replayed": True}.items():
        rng = np.random.default_rng(0)
        found = 100 * np.array(
            [regret(pool, subjects, criteria, replays, args.num_envs, rng) for _ in range(args.repeats)]
        )
        print(f"{scheme:<12}regret {found.mean():.3f} ± {found.std() / np.sqrt(len(found)):.3f} hundredths", flush=True)


if __name__ == "__main__":
    main()
