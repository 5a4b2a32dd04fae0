"""Whether a race would choose better if its checkpoints met the same starts.

    bash tests/real/stacks/isaaclab.sh benchmarks/ranking_shared_starts.py RUN --metric mean_return
    python benchmarks/ranking_shared_starts.py RUN --metric success_rate

The run's later checkpoints each play one large pool of starts. The real race is then run many times on draws from
that pool, and a checkpoint's mean over the whole pool is taken as its true score. The starts are drawn in three ways:
afresh for every rollout, as `rank` does; by replaying a seed with other owners for as long as none meets a start
twice; and with every checkpoint's nth episode on the same start. No simulator could do the last, so it bounds what
any replay can gain.
"""

import argparse
import tempfile

import numpy as np

import stepgauge
from stepgauge.ranking.config import RankConfig
from stepgauge.ranking.race import RaceConfig, race
from stepgauge.results.episodes import Episodes
from stepgauge.runs.folder import open_run

SCHEMES = ("afresh", "replayed", "ideal")


def replayed(owner, met, rng):
    """Which env of the last seed each place in `owner` gets, such that nobody meets a start twice. None if some must.

    `met` is (checkpoints, envs). The starts that most of the other players have met are handed out first.
    """
    players, counts = np.unique(owner, return_counts=True)
    wanted = np.argsort(rng.random(len(owner)) - met[players].sum(axis=0))
    envs, is_free = np.empty_like(owner), np.ones(len(owner), dtype=bool)
    for at in np.argsort(-counts - met[players].sum(axis=1)):
        own = wanted[(is_free & ~met[players[at]])[wanted]][: counts[at]]
        if len(own) < counts[at]:
            return None
        envs[owner == players[at]], is_free[own] = rng.permutation(own), False
    return envs


def regret(pool, subjects, criteria, scheme, num_envs, rng):
    """Of one race. `pool` has each checkpoint's rows in turn."""
    size, played = len(pool) // len(subjects), np.zeros(len(subjects), dtype=int)
    common, of_seed = rng.integers(size, size=num_envs * len(subjects)), rng.integers(size, size=num_envs)
    met = np.zeros((len(subjects), num_envs), dtype=bool)

    def play(owner):
        envs = replayed(owner, met, rng) if scheme == "replayed" else None
        if envs is None:
            envs, of_seed[:], met[:] = np.arange(num_envs), rng.integers(size, size=num_envs), False
        met[owner, envs], starts = True, of_seed[envs]
        for index in np.unique(owner) if scheme == "ideal" else ():
            own = owner == index
            starts[own] = common[played[index] + np.arange(own.sum())]
            played[index] += own.sum()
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
    leaders = np.corrcoef([criteria.metric.values(one.episodes) for one in saved[:5]])[np.triu_indices(5, 1)]
    low, middle, high = np.nanquantile(leaders, [0, 0.5, 1])
    print(f"Correlation among the five leaders: median {middle:.2f}, from {low:.2f} to {high:.2f}")
    for scheme in SCHEMES:
        rng = np.random.default_rng(0)
        found = 100 * np.array(
            [regret(pool, subjects, criteria, scheme, args.num_envs, rng) for _ in range(args.repeats)]
        )
        print(f"{scheme:<10}regret {found.mean():.3f} ± {found.std() / np.sqrt(len(found)):.3f} hundredths", flush=True)


if __name__ == "__main__":
    main()
