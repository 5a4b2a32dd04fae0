"""The worker's side of `export`: record a reference trace, describe the live env, and check both against the trace."""

from __future__ import annotations

import math
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from stepgauge import __version__
from stepgauge.agents.graph import write_graph
from stepgauge.agents.policy import LoadedPolicy, NetworkPolicy
from stepgauge.base.errors import InputError, Refusal
from stepgauge.base.files import file_sha256, write_text
from stepgauge.deploy import pipeline
from stepgauge.deploy.bundle import load_bundle
from stepgauge.deploy.layout import ENV_CONFIG, GRAPH, MANIFEST, MODEL, REFERENCE
from stepgauge.deploy.manifest import UNDESCRIBED, Manifest, Normalizer, ObservationTerm
from stepgauge.deploy.pipeline import Floats
from stepgauge.evaluation.build import hash_policy_settings
from stepgauge.evaluation.evaluator import Evaluator, LoadedCheckpoint
from stepgauge.evaluation.policy_files import PolicyFiles
from stepgauge.evaluation.requests import AsScored, Exported, WriteBundle
from stepgauge.evaluation.restore import overlap, saved_settings
from stepgauge.evaluation.restored_task import RestoredTask
from stepgauge.evaluation.rollout import as_tensors
from stepgauge.protocols import Task
from stepgauge.results.conditions import parse_conditions
from stepgauge.results.contract import Contract, fingerprint
from stepgauge.results.spec import EvalSpec
from stepgauge.results.training_check import TrainingCheck
from stepgauge.runs.folder import run_of
from stepgauge.sims.handover import Drive, Handover, on_host
from stepgauge.sims.overrides import parse_overrides
from stepgauge.sims.registry import extension
from stepgauge.sims.robot import Unavailable

TOLERANCE = 1e-5
"""Between the graph's actions and the checkpoint's. For actions larger than 1, it is relative to the largest."""
FEW_STEPS = 20
_NOTHING_TO_COMPARE = "The run left no training curves and no normaliser to compare with."
_TARGETS = "targets of "


class BundleWriter:
    """Fills a folder with all of a bundle but its README. Call `prepare` just before the env is built, then `write`."""

    def __init__(self, request: WriteBundle, files: PolicyFiles) -> None:
        self._request, self._files, self._folder = request, files, request.folder
        self._path, self._spec = Path(request.checkpoint), request.launch.spec
        self._policy = files.open(self._path)
        self._saved = saved_settings(run_of(self._path), self._policy)
        self._scenario_configs: dict[str, dict[str, Any]] = {}
        self._warnings: list[str] = []

    def prepare(self, task: Task) -> None:
        """Save the task's config, and switch off what draws the robot's own settings at random."""
        if self._request.as_scored:
            self._require_as_scored(self._request.as_scored, task)
        write_text(self._folder / ENV_CONFIG, yaml.safe_dump(task.config(), sort_keys=False))
        if not self._spec.restore:
            self._warnings.append(
                "The run's settings were not restored, so the bundle describes the task as it is today."
            )
        if make_nominal := extension(self._files.simulator, "nominal"):
            make_nominal(task)

    def write(self, evaluator: Evaluator) -> Exported:
        folder, policy = self._folder, self._policy
        loaded = evaluator.load(self._path)
        shipped = self._saved.policy_keys(evaluator.task) if self._saved else []
        for word in evaluator.built.restored.departures():
            key = parse_overrides([word])[0].key
            if any(overlap(key, tuple(setting.split("."))) for setting in shipped):
                self._warnings.append(f"The bundle has your value of env.{'.'.join(key)}, and not the run's.")
        check = TrainingCheck(reason=loaded.setup.unlike_training or _NOTHING_TO_COMPARE)
        if self._request.checks_training and not loaded.setup.unlike_training:
            label = "Checking it against its training"
            check = evaluator.evaluate(loaded, self._spec.seed, label, keep=False).training_check
        levels = evaluator.dealer.settle(parse_conditions(self._request.perturb))
        spec = replace(evaluator.spec, perturb=list(map(str, levels)))
        with torch.inference_mode():
            handover: Handover = (extension(evaluator.simulator, "handover") or Handover)(evaluator.env)
            seen = policy.origin.select(as_tensors(evaluator.env.reset(spec.seed)))
            groups = {name: tuple(values.shape[1:]) for name, values in seen.items()}
            terms = [term for name, shape in groups.items() for term in _terms(handover, name, math.prod(shape))]
            drives = handover.actions()
            trace = _record(evaluator, handover, policy, drives, self._request.steps)
            manifest, trace = _verified(evaluator, handover, terms, drives, trace)
        if (steps := len(trace["actions"])) < min(FEW_STEPS, self._request.steps):
            self._warnings.append(f"No episode lasted more than {steps} steps, so the reference trace is short.")

        evaluator.context.progress("Writing the bundle")
        state = write_graph(self._files.open(self._path), groups, folder / GRAPH)  # Tracing needs a fresh policy.
        manifest = replace(
            manifest,
            recurrent_state=state,
            model=self._write_model(handover),
            policy_sha256=file_sha256(folder / GRAPH),
            source=self._source(loaded, spec, evaluator.contract),
            normalizer=_normalizer(policy),
        )
        write_text(folder / MANIFEST, manifest.to_yaml())
        arrays: dict[str, Any] = {
            name: column[:, 0] if name == "time" else column.astype(np.float32) for name, column in trace.items()
        }
        np.savez_compressed(folder / REFERENCE, **arrays)
        return Exported(
            spec,
            evaluator.contract,
            evaluator.setup,
            check,
            _graph_error(folder, self._path),
            {name: evaluator.built.config_hash(config) for name, config in self._scenario_configs.items()},
            warnings=loaded.notes + self._warnings,
        )

    def _require_as_scored(self, scored: AsScored, task: Task) -> None:
        """Refuse to ship other weights or other settings than those that a result's scores are of."""
        again = "Rank or evaluate it again, and export that result."
        if scored.weights_hash and scored.weights_hash != self._policy.weights_hash:
            raise Refusal(
                f"{self._path} does not load as the network that {scored.result} scored: the hash of its weights "
                "differs. Its run's agent config may have changed since.",
                again,
            )
        shipped = hash_policy_settings(task, self._saved)
        for spec in scored.scenarios:
            request = replace(self._spec, overrides=spec.overrides).request()
            tested = RestoredTask(self._files.simulator, request, self._saved, spec.restore)
            self._scenario_configs[spec.scenario] = tested.env_config
            if hash_policy_settings(tested.task, self._saved) != shipped:
                raise InputError(
                    f"The scenario {spec.scenario} of {scored.result} changes settings that ship with the policy.",
                    "Say which settings to ship with --scenario 'NAME:key=value ...'.",
                )
        if not scored.scenarios:
            return
        first_hash = fingerprint(next(iter(self._scenario_configs.values())))
        if shipped != scored.policy_hash if scored.policy_hash else first_hash != scored.env_config_hash:
            raise Refusal(f"The task's settings are no longer those that {scored.result} was scored with.", again)

    def _write_model(self, handover: Handover) -> dict[str, str] | None:
        try:
            model = handover.write_model(self._folder / MODEL)
        except Unavailable as reason:
            shutil.rmtree(self._folder / MODEL, ignore_errors=True)
            self._warnings.append(f"The bundle has no MuJoCo model, since {reason}.")
            return None
        return model and {**model, "file": f"{MODEL}/{model['file']}"}

    def _source(self, loaded: LoadedCheckpoint, spec: EvalSpec, contract: Contract) -> dict[str, Any]:
        return {
            **replace(loaded.subject, checkpoint=self._path.name).to_json(),
            "library": self._policy.library,
            "network": self._policy.description,
            "caveats": self._policy.caveats,
            "spec": spec.to_json(),
            "policy_hash": loaded.setup.policy_hash,
            "stage": loaded.setup.stage,
            "simulator_version": contract.simulator_version,
            "physics": contract.physics,
            "stepgauge_version": __version__,
        }


def _terms(handover: Handover, group: str, size: int) -> list[ObservationTerm]:
    terms = handover.observations(group)
    return terms if sum(term.size for term in terms) == size else [ObservationTerm(group, size, group=group)]


def _record(
    evaluator: Evaluator, handover: Handover, policy: LoadedPolicy, drives: Sequence[Drive], budget: int
) -> dict[str, Floats]:
    """The first episode of the env in which it lasts longest, without the step that ends it and resets the env."""
    env = evaluator.env
    observations, rows = env.reset(evaluator.spec.seed), list[dict[str, Floats]]()
    lengths, going = np.zeros(env.num_envs, dtype=int), np.ones(env.num_envs, dtype=bool)
    policy.reset()
    while going.any() and len(rows) < budget:
        evaluator.context.progress("Recording the reference trace", len(rows), budget)
        inputs, clip = as_tensors(observations), policy.clip_actions
        actions = policy(inputs) if clip is None else policy(inputs).clamp(-clip, clip)
        values = {**handover.state(), "observations": policy.origin.features(inputs, None), "actions": actions}
        row = {name: on_host(one).reshape(env.num_envs, -1) for name, one in values.items()}
        if not np.isfinite(row["actions"][going]).all():
            raise Refusal(f"{policy.origin.path} gives NaN actions at step {len(rows)}.", "Export another checkpoint.")
        step = env.step(env.native(actions.argmax(dim=-1) if env.action_space.discrete else actions))
        rows.append(row | {_TARGETS + term.name: on_host(handover.targets(term)) for term, joints in drives if joints})
        going &= (on_host(step.terminated) + on_host(step.truncated)) == 0
        lengths += going
        observations = step.observations
    if not lengths.any():
        raise Refusal("Every episode ended on its first step, so there is no trace to record.", "Check the task.")
    best = int(lengths.argmax())
    times = {"time": env.step_dt * np.arange(lengths[best])[:, None]} if env.step_dt else {}
    return times | {name: np.array([row[name][best] for row in rows[: lengths[best]]]) for name in rows[0]}


def _verified(
    evaluator: Evaluator,
    handover: Handover,
    terms: list[ObservationTerm],
    drives: list[Drive],
    recorded: Mapping[str, Floats],
) -> tuple[Manifest, dict[str, Floats]]:
    """The manifest and its trace, with every term that does not reproduce the trace marked as undescribed."""
    robot, joints = handover.robot(), [joint for _, driven in drives for joint in driven]
    ids = [robot.joint_names.index(joint.name) for joint in joints]
    manifest = Manifest(
        task=evaluator.task.name,
        simulator=evaluator.simulator.name,
        control_dt=evaluator.env.step_dt,
        physics_dt=handover.physics_dt,
        joint_names=[joint.name for joint in joints],
        default_joint_pos=[robot.default_joint_pos[at] for at in ids],
        action_scale=[joint.scale for joint in joints],
        action_offset=[joint.offset for joint in joints],
        stiffness=[robot.stiffness[at] for at in ids],
        damping=[robot.damping[at] for at in ids],
        action_clip=[joint.action_clip for joint in joints],
        target_clip=[joint.target_clip for joint in joints],
        action_smoothing=[joint.smoothing for joint in joints],
        actions=[term for term, _ in drives],
        observations=terms,
        robot=robot,
        discrete=evaluator.env.action_space.discrete,
        commands=handover.commands(),
    )
    trace = {name: values for name, values in recorded.items() if not name.startswith(_TARGETS)}
    parts = [recorded[_TARGETS + term.name] for term, driven in drives if driven]
    trace["joint_targets"] = np.hstack([trace["actions"][:, :0], *parts])
    wrong = _differs(pipeline.build_targets(manifest, trace["actions"]), pipeline.unsmoothed_targets(manifest, trace))
    owners = [at for at, (_, driven) in enumerate(drives) for _ in driven]
    if wrong.any():
        at = owners[int(wrong.argmax())]
        others = [*drives[:at], (replace(drives[at][0], control=UNDESCRIBED), []), *drives[at + 1 :]]
        return _verified(evaluator, handover, terms, others, recorded)
    kept = []
    for term, place in zip(terms, pipeline.layout(terms), strict=True):
        try:
            built = pipeline.build_term(manifest, term, trace, from_rest=True)
            is_right = not np.isnan(built).any() and not _differs(built, trace["observations"][:, place]).any()
        except ValueError:  # A lab's function has a stock one's name, and another size.
            is_right = False
        bare = ObservationTerm(term.name, term.size, UNDESCRIBED, term.group, term.history, term.interleaved)
        kept.append(term if is_right or term.source == UNDESCRIBED else replace(bare, function=term.function))
    return replace(manifest, observations=kept), trace


def _differs(built: Floats, recorded: Floats) -> Any:
    """For each column, whether it is further off than the simulator's float32 arithmetic explains."""
    return (np.abs(built - recorded) > 2e-5 * np.maximum(1, np.abs(built).max(axis=0))).any(axis=0)


def _normalizer(policy: LoadedPolicy) -> Normalizer | None:
    tensors = policy.network.tensors if isinstance(policy, NetworkPolicy) else {}
    return (
        Normalizer(*(tensors[name].flatten().tolist() for name in ("mean", "divisor"))) if "mean" in tensors else None
    )


def _graph_error(folder: Path, checkpoint: Path) -> float:
    """The saved graph's largest departure from the checkpoint's actions, on the saved trace."""
    bundle = load_bundle(folder)
    trace, fix = bundle.reference, "No bundle was written. Export it with the code that trained it."
    try:
        given = bundle.act(trace["observations"], pipeline.steps_since_reset(trace))
    except InputError:
        raise
    except Exception as error:  # onnxruntime's errors share no base class.
        raise Refusal(f"The graph traced from {checkpoint} does not run: {error!s:.300}", fix) from error
    worst = float(np.abs(given - trace["actions"]).max()) if given.shape == trace["actions"].shape else math.inf
    if not worst <= TOLERANCE * max(1.0, np.abs(trace["actions"]).max()):
        raise Refusal(f"The graph traced from {checkpoint} gives other actions, by up to {worst:.3g}.", fix)
    return worst
