"""How often `sim2sim`'s first repair is the right one, with one mistake planted in a sound controller or model.

    python benchmarks/sim2sim_repairs.py POLICY ROBOT CONFIG [OVERRIDE ...]

Each mistake is tried twice: against a bundle of the sound pair, and with only the policy's own file. Some cannot be
undone without a bundle, or at all, and then the right answer is that nothing restores the policy. A mistake with which
the policy still works is not counted.
"""

import argparse
import json
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import stepgauge
from stepgauge.evaluation.sim2sim.search import Diagnosis
from stepgauge.evaluation.worker import open_evaluator
from stepgauge.results.spec import EvalSpec

QUIET = SimpleNamespace(command=[], progress=lambda *_: None, note=lambda text: None, close_later=lambda close: None)


def mistakes(env):
    """For each: its kind, whether a repair that needs no bundle undoes it, and the settings that plant it."""
    manifest, model, names = env.manifest, env.world.model, env.manifest.joint_names
    terms = {term.source: (f"controller.observations.{at}", term) for at, term in enumerate(manifest.observations)}
    dofs = dict(zip(manifest.robot.joint_names, env.world.dofs, strict=True))

    def times(factor, *keys):
        return {f"controller.{key}": [factor * value for value in vars(manifest)[key]] for key in keys}

    def depth(dof):
        return 0 if dof < 0 else 1 + depth(model.dof_parentid[dof])

    def wired(order):
        return {"controller.joint_names": order} | {
            f"{key}.joints": order for key, term in terms.values() if term.joints
        }

    def posed(pose):
        keys = "controller.default_joint_pos", "controller.action_offset", f"{terms['joint_pos'][0]}.offset"
        return dict.fromkeys(keys, pose)

    def unscaled(source):
        return {f"{terms[source][0]}.scale": [1.0] * terms[source][1].width}

    by_limb = sorted(names, key=dofs.get)
    other_order = by_limb if names != by_limb else sorted(names, key=lambda name: depth(dofs[name]))
    knees = [name for name in names if "knee" in name]
    gravity_first = [term.to_json() for term in manifest.observations]
    gravity_first[:2] = gravity_first[1::-1]
    planted = {
        "no armature, explicit PD": ("armature", True, {"model.armature": 0, "physics.pd": "explicit"}),
        "a timestep of 10 ms, explicit PD": ("timestep", True, {"physics.dt": 0.01, "physics.pd": "explicit"}),
        "gains halved": ("gains", True, times(0.5, "stiffness", "damping")),
        "action scale halved": ("action_scale", True, times(0.5, "action_scale")),
        "action scale left out": ("action_scale", True, times(4, "action_scale")),
        "the other engine's joint order": ("joint_order", True, wired(other_order)),
        "a knee's axis turned round": ("joint_sign", True, {"model.flipped": knees[:1]}),
        "angular velocity in the world": (
            "velocity_frame",
            True,
            {f"{terms['base_ang_vel'][0]}.source": "world_ang_vel"},
        ),
        "angular velocity unscaled": ("observation_scale", True, unscaled("base_ang_vel")),
        "joint velocities unscaled": ("observation_scale", True, unscaled("joint_vel")),
        "two terms swapped": ("observation_order", True, {"controller.observations": gravity_first}),
        "control rate halved": ("control_rate", True, {"controller.control_dt": 2 * manifest.control_dt}),
        "mass doubled": ("mass", True, {"model.mass": 2 * float(model.body_mass.sum())}),
        "torques limited to 15 N m": ("torque_limit", True, {"model.torque_limit": 15}),
        "friction of 0.03": ("friction", True, {"model.friction": 0.03}),
        "another default pose": (
            "default_pose",
            False,
            posed([2.5 * value + 0.2 for value in manifest.default_joint_pos]),
        ),
        "joints shuffled": ("joint_order", True, wired(np.random.default_rng(0).permutation(names).tolist())),
        "gains a tenth": ("gains", False, times(0.1, "stiffness", "damping")),
        "gravity's x and y swapped": (
            "observation_order",
            False,
            {f"{terms['projected_gravity'][0]}.components": [1, 0, 2]},
        ),
        "both knees' axes turned round": ("joint_sign", False, {"model.flipped": knees}),
    }
    if manifest.observations[0].history > 1:
        planted["history newest first"] = (
            "history_order",
            True,
            {f"{key}.lags": term.ages[::-1] for key, term in terms.values()},
        )
        planted["history frame by frame"] = (
            "history_order",
            True,
            {f"{key}.interleaved": True for key, _ in terms.values()},
        )
    return {"nothing": (None, True, {})} | planted


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("policy", "robot", "config"):
        parser.add_argument(name, type=lambda path: Path(path).absolute())
    parser.add_argument("overrides", nargs="*", help="those of the sound pair")
    parser.add_argument("--num_envs", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", default=[""], help="plant only the mistakes whose names hold one of these")
    args = parser.parse_args()
    files = {"robot": args.robot, "controller": args.config}

    def opened(policy, words):
        spec = EvalSpec(**files, num_envs=args.num_envs, seed=args.seed, overrides=[*args.overrides, *words])
        return open_evaluator(QUIET, spec, [policy])

    tally = {}
    with tempfile.TemporaryDirectory() as folder:
        stepgauge.export(args.policy, Path(folder, "bundle"), overrides=args.overrides, **files)
        policies = {"with a bundle": Path(folder, "bundle", "policy.onnx"), "without": args.policy}
        for name, (kind, is_usual, settings) in mistakes(opened(args.policy, []).env).items():
            words = [f"{key}={json.dumps(value)}" for key, value in settings.items()]
            for mode, policy in policies.items() if any(part in name for part in args.only) else ():
                answer = Diagnosis(opened(policy, words), policy).run(None)
                if answer.works:
                    print(f"{name}, {mode}: works, with {len(answer.repairs)} repairs", flush=True)
                    break
                is_listed, first = is_usual or mode != "without", answer.repairs[0] if answer.repairs else None
                is_right = first is not None and first.kind == kind if is_listed else first is None
                tally.setdefault(mode if is_listed else "not on the list", []).append(is_right)
                found = [f"{repair.change} ({repair.lin_vel_error.value:.3f})" for repair in answer.repairs]
                print(
                    f"{name}, {mode}: {'right' if is_right else 'WRONG'}; {'; '.join(found) or 'no repair'}", flush=True
                )
    for mode, outcomes in tally.items():
        print(f"Right, {mode}: {sum(outcomes)} of {len(outcomes)}")


if __name__ == "__main__":
    main()
