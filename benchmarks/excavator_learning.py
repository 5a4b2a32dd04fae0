"""Does the excavator learn with `train`'s defaults, on every seed?

    python benchmarks/excavator_learning.py

For each seed it trains, and then scores the first checkpoint (one update from random weights) and the last on 1,024
fresh episodes. It takes about three CPU minutes a seed, and exits with 1 if a seed misses a target.
"""

import argparse
import resource
import sys
import tempfile
from pathlib import Path

from stepgauge.protocols import TaskRequest
from stepgauge.workflows.evaluate import evaluate
from stepgauge.workflows.train import train

EVALUATION_SEED = 1000


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def score(seed, label, checkpoint, soil):
    """Print one row, and return the success rate's estimate and the share of `full`."""
    evaluation = evaluate(checkpoint, seed=EVALUATION_SEED, overrides=[f"soil={soil}"])
    episodes, success = evaluation.episodes, evaluation.scores.success_rate
    full = episodes.fired("full").mean()
    interval = f"{success.value:6.1%} ({success.low:.1%} to {success.high:.1%})"
    fill = episodes.metrics["fill"].mean()
    print(f"{seed:4}  {label:11}{soil:7}{interval:28}{full:6.1%}{fill:7.2f}", flush=True)
    return success, full


def missed_targets(seed, log_root, iterations):
    before = cpu_seconds()
    run = Path(train(TaskRequest("Gauge-Excavator", seed=seed), max_iterations=iterations, log_root=log_root).run_dir)
    print(f"{seed:4}  trained in {cpu_seconds() - before:.0f} CPU seconds")
    untrained, _ = score(seed, "untrained", run / "model_0.pt", "mixed")
    (mixed, full), (soft, _), (hard, _) = (score(seed, "trained", run, soil) for soil in ("mixed", "soft", "hard"))
    targets = {
        "under 10% untrained": untrained.value < 0.10,
        "at least 85% full or close": mixed.value >= 0.85,
        "at least 40% full": full >= 0.40,
        "hard soil's interval below soft soil's": hard.high < soft.low,
    }
    return [f"seed {seed}: {target}" for target, met in targets.items() if not met]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--log_root", help="keep the runs here")
    parser.add_argument("--max_iterations", type=int, help="default: the task's")
    args = parser.parse_args()
    print(f"seed  {'policy':11}{'soil':7}{'full or close':28}{'full':>6}{'fill':>7}")
    with tempfile.TemporaryDirectory() as scratch:
        missed = [
            miss for seed in args.seeds for miss in missed_targets(seed, args.log_root or scratch, args.max_iterations)
        ]
    print("\n".join(f"Missed on {miss}" for miss in missed) or "Every seed met every target.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
