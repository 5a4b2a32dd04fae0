"""How much memory does keeping episodes take, and how large does it make a result?

    python benchmarks/kept_memory.py

It plays a cartpole that is pushed over in most episodes, first without the recording and then with it, and gives the
rise in the process's peak memory. Forty metrics of noise make each window as large as it gets. It exits with 1 if
the recording takes 200 MB.
"""

import argparse
import resource
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from stepgauge.evaluation.worker import open_evaluator
from stepgauge.protocols import SILENT
from stepgauge.results.spec import EvalSpec

CHECKPOINT = Path(__file__).parents[1] / "tests/fixtures/gauge-cartpole/model_59.pt"
RANDOM = np.random.default_rng(0)


def noise(env):
    return RANDOM.random(env.num_envs)


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--num_envs", type=int, default=4096)
    parser.add_argument("--seconds", type=float, default=4, help="of an episode")
    args = parser.parse_args()
    spec = EvalSpec(
        "Gauge-Cartpole",
        num_envs=args.num_envs,
        perturb=["push=3,4,5,6"],
        custom_metrics=[f"noise{number}={Path(__file__).stem}:noise" for number in range(40)],
        overrides=[f"episode_length_s={args.seconds}"],
    )
    with ExitStack() as closers:
        context = SimpleNamespace(command=[], progress=SILENT.progress, note=SILENT.note, close_later=closers.callback)
        evaluator = open_evaluator(context, spec, [CHECKPOINT])
        checkpoint = evaluator.load(CHECKPOINT)
        evaluator.evaluate(checkpoint, 0, "", keep=False)
        before = peak_mb()
        kept = evaluator.evaluate(checkpoint, 0, "").kept
    taken, stored = peak_mb() - before, sum(map(len, kept.column(args.num_envs))) / 1e6
    print(
        f"{args.num_envs:,} envs: {taken:.0f} MB of memory, and {stored:.1f} MB in the result for {len(kept)} episodes"
    )
    return taken >= 200


if __name__ == "__main__":
    sys.exit(main())
