"""The worker's side of `export`: record a reference trace, describe the live env, and check both against the trace."""

from __future__ import annotations

import math
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from stepgauge import __version__
from stepgauge.agents.exported.bundle_graph import write_exported_graph
from stepgauge.agents.exported.onnx_policy import OnnxPolicy
from stepgauge.agents.exported.policy import ProcessedPolicy
from stepgauge.agents.exported.torchscript import TorchScriptPolicy
from stepgauge.agents.graph import write_graph
from stepgauge.agents.policy import LoadedPolicy, NetworkPolicy
from stepgauge.base.errors import InputError, Refusal
from stepgauge.base.files import file_sha256, files_below, write_text
from stepgauge.deploy import pipeline
from stepgauge.deploy.bundle import load_bundle
from stepgauge.deploy.layout import ALWAYS_WRITTEN, ENV_CONFIG, GRAPH, MANIFEST, MODEL, REFERENCE
from stepgauge.deploy.manifest import Manifest, ModelEntry, Motion, Normalizer, ObservationTerm
from stepgauge.deploy.pipeline import Columns
from stepgauge.evaluation.build import hash_policy_settings
from stepgauge.evaluation.describing import describe, with_targets
from stepgauge.evaluation.evaluator import Evaluator, LoadedCheckpoint
from stepgauge.evaluation.policy_files import PolicyFiles
from stepgauge.evaluation.requests import AsScored, Exported, WriteBundle
from stepgauge.evaluation.restore import overlap, saved_settings
from stepgauge.evaluation.restored_task import RestoredTask
from stepgauge.evaluation.rollout import as_tensors
from stepgauge.evaluation.traces import TraceRecorder
from stepgauge.protocols import Task
from stepgauge.results.conditions import parse_conditions
from stepgauge.results.contract import Contract, fingerprint
from stepgauge.results.spec import EvalSpec
from stepgauge.results.training_check import TrainingCheck
from stepgauge.runs.folder import run_of
from stepgauge.sims.handover import Handover
from stepgauge.sims.overrides import parse_overrides
from stepgauge.sims.registry import extension
from stepgauge.sims.robot import Unavailable

TOLERANCE = 1e-5
"""Between the graph's actions and the checkpoint's. For actions larger than 1, it is relative to the largest."""
FEW_STEPS = 20
ONE_STEP_FRACTION, ONE_STEP_FLOOR = 0.25, 0.02
"""A converted model may miss the joints' next velocities by this fraction of their change, plus this many rad/s."""
_NOTHING_TO_COMPARE = "The run left no training curves and no normaliser to compare with."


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
            recorder = TraceRecorder(evaluator, handover, policy)
            recorded, env = recorder.reference(self._request.steps)
            all_terminated = recorder.all_terminated
            # Any later reset may draw other masses and friction than the reference trace was recorded with.
            model = self._write_model(handover, env)
            stated = replace(_stated(evaluator, handover, terms), motion=self._write_motion(handover))
            manifest = describe(stated, handover, recorder, recorded)
            trace = with_targets(manifest, recorded)
        if (steps := len(trace["actions"])) < min(FEW_STEPS, self._request.steps):
            self._warnings.append(f"No episode lasted more than {steps} steps, so the reference trace is short.")

        evaluator.context.progress("Writing the bundle")
        state = self._write_graph(groups)
        entry = self._checked_model(*model, manifest, trace) if model else None
        written = (file.relative_to(folder).as_posix() for file in files_below(folder, hidden=True))
        manifest = replace(
            manifest,
            recurrent_state=state,
            model=entry,
            files=[name for name in written if name not in ALWAYS_WRITTEN],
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
            all_terminated=all_terminated,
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

    def _write_model(self, handover: Handover, env: int) -> tuple[ModelEntry, str | None] | None:
        """The model's entry, and if it is a conversion, its MJCF as one env drew it."""
        with self._leaving_out_the_model():
            if entry := handover.write_model(self._folder / MODEL):
                return {**entry, "file": f"{MODEL}/{entry['file']}"}, handover.converted_model(env)
        return None

    def _checked_model(
        self, entry: ModelEntry, drawn: str | None, manifest: Manifest, trace: Columns
    ) -> ModelEntry | None:
        with self._leaving_out_the_model():
            return _with_one_step_error(entry, self._folder, manifest, trace, drawn)
        return None

    @contextmanager
    def _leaving_out_the_model(self) -> Iterator[None]:
        try:
            yield
        except Unavailable as reason:
            shutil.rmtree(self._folder / MODEL, ignore_errors=True)
            self._warnings.append(f"The bundle has no MuJoCo model, since {reason}.")

    def _write_motion(self, handover: Handover) -> Motion | None:
        if (tracked := handover.motion()) is None:
            return None
        motion, file = tracked
        shutil.copyfile(file, self._folder / motion.file)
        return motion

    def _write_graph(self, groups: Mapping[str, Sequence[int]]) -> dict[str, list[int | None]]:
        policy = self._files.open(self._path)  # Tracing needs a fresh one.
        if isinstance(policy, (OnnxPolicy, TorchScriptPolicy, ProcessedPolicy)):
            return write_exported_graph(policy, groups, self._folder / GRAPH)
        return write_graph(policy, groups, self._folder / GRAPH)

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


def _stated(evaluator: Evaluator, handover: Handover, terms: list[ObservationTerm]) -> Manifest:
    """The manifest as the simulator states it, before any trace has checked it."""
    undriven = Manifest(
        task=evaluator.task.name,
        simulator=evaluator.simulator.name,
        control_dt=evaluator.env.step_dt,
        physics_dt=handover.physics_dt,
        joint_names=[],
        default_joint_pos=[],
        action_scale=[],
        action_offset=[],
        stiffness=[],
        damping=[],
        action_clip=[],
        target_clip=[],
        action_smoothing=[],
        actions=[],
        observations=terms,
        robot=handover.robot(),
        discrete=evaluator.env.action_space.discrete,
        commands=handover.commands(),
    )
    return undriven.with_drives(handover.actions())


def _with_one_step_error(
    entry: ModelEntry, folder: Path, manifest: Manifest, trace: Columns, drawn: str | None
) -> ModelEntry:
    """A model's entry with how well the model predicts the trace, where that can be measured.

    Args:
        drawn: For a converted model, its MJCF with the masses and the friction that the trace's env drew.

    Raises:
        Unavailable: A converted model does not predict the trace, or cannot be checked.
    """
    import mujoco

    from stepgauge.sims.one_step import one_step_errors, velocity_changes

    def median_errors(model: mujoco.MjModel) -> dict[str, float]:
        if len(trace["actions"]) < 2:
            raise Unavailable("the trace has a single step")
        return {
            law: float(np.median(one_step_errors(model, manifest, trace, entry["prefix"], law == "implicit")))
            for law in ("implicit", "explicit")
        }

    try:
        shipped = mujoco.MjModel.from_xml_path(str(folder / entry["file"]))
        shipped.opt.timestep = manifest.physics_dt or shipped.opt.timestep  # A task may override its file's.
        errors = median_errors(shipped)
        as_drawn = errors if drawn is None else median_errors(mujoco.MjModel.from_xml_string(drawn))
    except (Unavailable, ValueError) as reason:
        if drawn is None:
            return entry
        raise Unavailable(f"its conversion cannot be checked: {' '.join(str(reason).split()):.200}") from reason
    # On a robot that stands still, the two laws differ only by rounding.
    law = "explicit" if as_drawn["explicit"] < 0.8 * as_drawn["implicit"] - 1e-3 else "implicit"
    error, conversion_error, change = errors[law], as_drawn[law], float(np.median(velocity_changes(trace)))
    if drawn is not None:
        if not conversion_error <= ONE_STEP_FRACTION * change + ONE_STEP_FLOOR:
            raise Unavailable(
                f"the converted one does not predict the trace: its joint velocities are off by {conversion_error:.2g} "
                f"after one step, in which they change by {change:.2g}"
            )
        if not math.isfinite(error):
            raise Unavailable("the converted one diverges at the task's timestep")
        entry = {**entry, "conversion_error": float(f"{conversion_error:.3g}")}
    if not math.isfinite(error):
        return entry
    return {**entry, "one_step_error": float(f"{error:.3g}"), "one_step_change": float(f"{change:.3g}"), "pd": law}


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
