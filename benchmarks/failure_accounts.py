"""Does the account of a failure lead with the cause that was planted, and leave out what has nothing to do with it?

    python benchmarks/failure_accounts.py --g1 FOLDER --keep recordings

FOLDER holds unitree_rl_gym's g1.yaml and g1_12dof.xml, and run/model_10000.pt of a training of it. Without it only the
excavator is tried. Each trial is one evaluation from a seed of its own, with one cause planted.
Every trial also measures three signals that no failure depends on, and some get a push or a payload too small to
matter. With --keep the evaluations are saved, and a later call analyses them again without simulating.

It exits with 1 unless each cause leads in 9 of 10 trials, and each unrelated thing is named in at most 1 of 20.
"""

import argparse
import re
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

from stepgauge.protocols import SILENT
from stepgauge.results.evaluation import load_evaluation
from stepgauge.results.spec import EvalSpec
from stepgauge.results.store import save_result

TRAINED_EXCAVATOR = Path(__file__).parents[1] / "tests/fixtures/gauge-excavator"
RANDOM = np.random.default_rng(0)
UNRELATED = ("noise", "drift", "clock")


def noise(env):
    """Heavy tails, drawn anew at each step."""
    return RANDOM.standard_t(2, env.num_envs)


def drift(env):
    """A random walk from an offset of each episode's own."""
    steps = RANDOM.normal(size=env.num_envs)
    env.drift = np.where(env.episode_length == 1, 10 * steps, getattr(env, "drift", 0) + steps)
    return env.drift


def clock(env):
    """It would set failures apart from any successes that were seen at other steps."""
    return env.episode_length + RANDOM.normal(size=env.num_envs)


@dataclass(frozen=True)
class Plant:
    """A cause of failure.

    Attributes:
        names: A pattern for the conditions, events and signals that count as naming it.
        flags: Those of `eval` that plant it.
        harmless: A perturbation among them that is too small to matter.
        torque_limit: An excavator's joint, and its limit in N m.
    """

    cause: str
    names: str
    flags: dict = field(default_factory=dict)
    harmless: str = ""
    torque_limit: tuple = ()


def weak_g1(joint, limit):
    flags = {"overrides": [f"model.torque_limit={{{joint}: {limit}}}"], "perturb": ["push=0.06"]}
    return Plant("one weak joint", f".*/{joint}", flags, "push")


def weak_excavator(joint, limit):
    return Plant("one weak joint", f".*/{joint}", torque_limit=(joint, limit))


FLOOR, PUSHES, COMMAND = "a slippery floor", "pushes", "a command past the trained range"
TRIFLE = ["payload=0.001,0.002"]
PLANTS = {
    "excavator": [
        weak_excavator("boom", 70e3),
        weak_excavator("stick", 80e3),
        weak_excavator("bucket", 35e3),
        # Its base is fixed, so it cannot slip or be pushed. Its ground is the soil, and its command a depth to dig to.
        Plant("harder soil than it was trained in", "cohesion", {"overrides": ["soils.mixed.cohesion=[0,300e3]"]}),
        Plant(COMMAND, "depth_limit", {"overrides": ["site.depth_limit=[0.05,0.8]"]}),
    ],
    "g1": [
        # This policy walks on with next to no torque in a hip's roll or an ankle, so those would plant few failures.
        *(weak_g1(f"{side}_knee_joint", 24) for side in ("left", "right")),
        *(weak_g1(f"{side}_hip_pitch_joint", 6) for side in ("left", "right")),
        Plant(FLOOR, "sliding|slip/.*", {"overrides": ["model.friction=0.21"], "perturb": ["push=0.06"]}, "push"),
        Plant(FLOOR, "friction", {"perturb": ["friction=0.18,0.8"]}),
        Plant(PUSHES, "push", {"perturb": ["push=4.5"]}),
        Plant(PUSHES, "push", {"perturb": ["none", "push=5"]}),
        Plant(COMMAND, "command.*", {"overrides": ["commands.lin_vel_x=[0,4]"], "perturb": TRIFLE}, "payload"),
        Plant(COMMAND, "command.*", {"commands": ["0.5,0,0", "-3,0,0"], "perturb": TRIFLE}, "payload"),
    ],
}


def evaluations(robot, source, plant, seeds, num_envs):
    """One for each seed, from a single env."""
    from stepgauge.evaluation.worker import open_evaluator
    from stepgauge.runs.folder import open_run
    from stepgauge.sims.builtin.excavator.task import Excavator
    from stepgauge.sims.builtin.modelfile import model_text

    metrics = [f"{name}={Path(__file__).stem}:{name}" for name in UNRELATED]
    spec = EvalSpec(num_envs=num_envs, custom_metrics=metrics, **plant.flags)
    if robot == "g1":
        checkpoint = source / "run/model_10000.pt"
        files = {"robot": str(source / "g1_12dof.xml"), "controller": str(source / "g1.yaml")}
        overrides = ["physics.threads=1", "episode_length_s=5", *spec.overrides]
        spec = replace(spec, task="MuJoCo", activation="elu", overrides=overrides, **files)
    else:
        checkpoint = open_run(source).checkpoints[-1]
        spec = replace(spec, task="Gauge-Excavator", overrides=["sim.threads=1", *spec.overrides])
    with ExitStack() as closers:
        if plant.torque_limit:
            joint, limit = plant.torque_limit
            weak = Path(closers.enter_context(tempfile.TemporaryDirectory()), "weak.xml")
            drive = rf'(<velocity name="{joint}".*forcerange=)"[^"]*"'
            weak.write_text(re.sub(drive, rf'\1"-{limit} {limit}"', model_text(Excavator.model_file)))
            closers.enter_context(mock.patch.object(Excavator, "model_file", str(weak)))
        context = SimpleNamespace(command=[], progress=SILENT.progress, note=SILENT.note, close_later=closers.callback)
        evaluator = open_evaluator(context, spec, [checkpoint])
        loaded = evaluator.load(checkpoint, try_activation=False)
        for seed in seeds:
            RANDOM.bit_generator.state = np.random.default_rng(seed).bit_generator.state
            yield evaluator.evaluate(loaded, seed, "")


def trials(robot, source, plant, seeds, num_envs, folder):
    """The saved evaluation of each seed. Those that are missing are simulated."""
    name = re.sub(r"[^\w.=]+", "_", f"{robot} {num_envs} {plant.flags} {plant.torque_limit}")
    paths = {seed: folder / f"{name}{seed}.result" for seed in seeds}
    if missing := [seed for seed, path in paths.items() if not path.exists()]:
        for seed, evaluation in zip(missing, evaluations(robot, source, plant, missing, num_envs), strict=True):
            save_result(evaluation.to_result(), paths[seed])
    return map(load_evaluation, paths.values())


def named(evaluation):
    """Everything that the account of any kind of failure names."""
    for account in evaluation.failures:
        yield from (precursor.signal.removeprefix("metric/") for precursor in account.precursors)
        yield from (strain.signal for strain in account.strains)
        yield from (distinction.condition for distinction in account.conditions)
        yield from (event.event for event in account.events if event.stands_out)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--excavator", type=Path, default=TRAINED_EXCAVATOR, metavar="RUN")
    parser.add_argument("--g1", type=Path, metavar="FOLDER")
    parser.add_argument("--trials", type=int, default=20, help="of each cause")
    parser.add_argument("--first_seed", type=int, default=1000)
    parser.add_argument("--g1_envs", type=int, default=128)
    parser.add_argument("--excavator_envs", type=int, default=256)
    parser.add_argument("--keep", type=Path, metavar="DIR")
    args = parser.parse_args()
    tried, false_alarms, is_met = Counter(), Counter(), True
    print("| Robot | Planted | Failed | Leads with it | Otherwise leads with |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        (folder := args.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        seed = args.first_seed
        for robot, plants in PLANTS.items():
            causes = defaultdict(list)
            for plant in plants:
                causes[plant.cause].append(plant)
            for cause, variants in causes.items():
                seeds, failed, misses = range(seed, seed := seed + 100)[: args.trials], [], Counter()
                if (source := getattr(args, robot)) is None:
                    continue
                for number, plant in enumerate(variants):
                    own = seeds[number :: len(variants)]
                    for evaluation in trials(robot, source, plant, own, getattr(args, f"{robot}_envs"), folder):
                        lead = evaluation.failures[0].leads_with if evaluation.failures else None
                        if not re.fullmatch(plant.names, lead or ""):
                            misses[lead or "nothing"] += 1
                        failed.append(1 - evaluation.episodes.survived.mean())
                        unrelated = {*UNRELATED, *filter(None, [plant.harmless])}
                        tried.update(unrelated)
                        false_alarms.update(unrelated & set(named(evaluation)))
                hits = len(seeds) - misses.total()
                is_met &= hits >= 0.9 * len(seeds)
                others = ", ".join(f"{name} ({count})" for name, count in misses.most_common())
                print(f"| {robot} | {cause} | {np.mean(failed):.0%} | {hits} of {len(seeds)} | {others} |", flush=True)
    print("\n| Unrelated | Named in |\n|---|---|")
    for name, count in sorted(tried.items()):
        is_met &= false_alarms[name] <= count / 20
        print(f"| {name} | {false_alarms[name]} of {count} |")
    return not is_met


if __name__ == "__main__":
    sys.exit(main())
