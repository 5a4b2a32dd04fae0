"""How often the 95% interval of a mean holds on skewed returns, beside the plain t interval.

python benchmarks/ranking_intervals.py [--repeats 4000]
"""

import argparse

import numpy as np

from stepgauge.stats.clusters import clustered_mean
from stepgauge.stats.intervals import mean_interval

RETURNS = {
    "normal": (lambda rng, size: rng.normal(size=size), 0.0),
    **{
        f"lognormal, sigma {sigma}": (
            lambda rng, size, sigma=sigma: rng.lognormal(0, sigma, size),
            np.exp(sigma**2 / 2),
        )
        for sigma in (1, 1.5, 2)
    },
    "1% fall from 100 to 0": (lambda rng, size: rng.normal(100, 1, size) * (rng.random(size) > 0.01), 99.0),
    "0.1% fall to -1,000": (
        lambda rng, size: np.where(rng.random(size) > 0.001, rng.normal(100, 1, size), -1000),
        98.9,
    ),
}
"""How to draw each kind, and its true mean."""


def coverage(draw, truth, num_envs, repeats):
    """The fraction of samples in which each interval holds the true mean."""
    rng, held = np.random.default_rng(0), {"stepgauge": 0, "t": 0}
    for sample in draw(rng, (repeats, num_envs)):
        for name, found in {
            "stepgauge": clustered_mean(sample, np.arange(num_envs)),
            "t": mean_interval(sample),
        }.items():
            held[name] += found.low <= truth <= found.high
    return {name: count / repeats for name, count in held.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=4000)
    args = parser.parse_args()
    print("| Returns | 64 envs | 256 | 1,024 |\n|---|---|---|---|")
    for name, kind in RETURNS.items():
        held = (coverage(*kind, num_envs, args.repeats) for num_envs in (64, 256, 1024))
        print(f"| {name} | " + " | ".join("{stepgauge:.1%} ({t:.1%})".format(**one) for one in held) + " |")
    print("\nThe plain t interval is in brackets.")


if __name__ == "__main__":
    main()
