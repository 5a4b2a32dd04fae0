"""A live env that is set up for one `EvalConfig`, and on which any number of checkpoints can be played."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stepgauge.agents.loading import open_policy
from stepgauge.agents.policy import LoadedPolicy
from stepgauge.agents.stacked import StackedPolicy
from stepgauge.base import units
from stepgauge.base.errors import InputError
from stepgauge.base.files import file_sha256
from stepgauge.base.trees import without
from stepgauge.evaluation import curriculum
from stepgauge.evaluation.code_hash import code_hash
from stepgauge.evaluation.config import EvalConfig
from stepgauge.evaluation.metrics.base import StepMetric
from stepgauge.evaluation.metrics.custom import CustomMetrics
from stepgauge.evaluation.metrics.robot import RobotMetrics
from stepgauge.evaluation.perturbations.base import Perturbation
from stepgauge.evaluation.perturbations.dealer import Dealer
from stepgauge.evaluation.perturbations.policy import GroupKey, InputSpread
from stepgauge.evaluation.preflight import configure_task, saved_settings
from stepgauge.evaluation.restore import SavedSettings
from stepgauge.evaluation.restored_task import RestoredTask
from stepgauge.evaluation.rollout import Horizon, OnStep, Rollouts, as_tensors, task_terms
from stepgauge.measure.provenance import capture
from stepgauge.protocols import JobContext, Observations, Policy, Simulator, Task
from stepgauge.results.conditions import PERTURBATIONS, Condition, parse_conditions
from stepgauge.results.contract import Contract, fingerprint
from stepgauge.results.episodes import LEVEL, NAN, UNFINISHED, Episodes
from stepgauge.results.evaluation import CheckpointInfo, Evaluation, Setup
from stepgauge.runs.folder import Run, checkpoint_iteration, run_of
from stepgauge.sims.abilities import ShowsLastStep, Stage
from stepgauge.sims.registry import extension
from stepgauge.sims.robot import Robot

_SCORES = ("success_rate", "mean_return", "mean_length", "robustness", NAN, UNFINISHED)
"""Names that `--metric` already gives a meaning to."""


@dataclass(frozen=True)
class LoadedCheckpoint:
    """A checkpoint that has been loaded, and is known to fit the task."""

    subject: CheckpointInfo
    policy: LoadedPolicy
    notes: list[str]


class Evaluator:
    """Starts the simulator, with the settings that a policy ships with and the curriculum at its trained stage.

    Args:
        context: The job's context.
        config: What to test on, with its task settled.
        checkpoints: Files that are going to be played. The first readable one decides which settings are restored,
            and all of them decide the stage unless the config has it pinned. Others can be loaded at any time.
        named: Those of them that the user named one by one, which may be TorchScript.
        simulator: The simulator, if `preflight` has already opened it in this process.
        watch: If the env is to be shown or filmed, called just before it is built, to add a viewer to its config.
        prepare: Called at the same moment, for a change to the config that needs no renderer.
    """

    def __init__(
        self,
        context: JobContext,
        config: EvalConfig,
        checkpoints: Sequence[Path],
        named: Collection[str] = (),
        simulator: Simulator | None = None,
        watch: Callable[[Simulator, Task], None] | None = None,
        prepare: Callable[[Simulator, Task], None] | None = None,
    ) -> None:
        self.context, self.config = context, config
        self.env_steps = 0
        self._runs: dict[Run, tuple[Run, list[dict[str, Any]] | None]] = {}
        self._starts: dict[int, str] = {}
        self._last_spreads: tuple[object, dict[GroupKey, torch.Tensor]] = None, {}
        context.progress(f"Starting {config.task}")
        self.simulator = simulator or configure_task(config, None, render=watch is not None)[0]
        saved = self._first_settings(checkpoints, named) if config.restore else None
        self._restored = RestoredTask(self.simulator, config.request(watch is not None), saved)
        self.task, env_config = self._restored.task, self._restored.env_config
        for note in self.task.notes:
            context.note(note)
        if idle := [word for word in config.overrides if word.startswith("agent.")]:
            context.note(f"{' '.join(idle)} has no effect: a checkpoint acts as its own run's agent config says.")
        stage = Stage(**config.stage) if config.stage else curriculum.find_stage(config.curriculum, checkpoints)

        for change in filter(None, (watch, prepare)):
            change(self.simulator, self.task)
        self.env = self.task.make_env()
        context.close_later(self.env.close)
        self._restored.require_built_as_trained(self.env)
        with torch.inference_mode():
            stage_terms = curriculum.freeze(self.env, stage, config.overrides)
        self._warnings = [term.warning for term in stage_terms if term.warning]
        self.terms = task_terms(self.env, config.fixed_horizon).with_success(config.success)

        limit = self.env.max_episode_length
        late_resets = (config.episodes_per_env - 1) * getattr(self.env, "resets_late", False)
        needed = None if limit is None else limit * config.episodes_per_env + late_resets
        if (steps := config.benchmark_steps or needed) is None:
            raise InputError(f"{self.task.name} has no episode limit.", "Give a step budget with --benchmark_steps.")
        horizon = Horizon(steps, config.episodes_per_env, config.fixed_horizon)
        episode_seed = config.seed if config.episode_seed is None else config.episode_seed
        with torch.inference_mode():
            self._example = self._reset(episode_seed)
            open_robot = extension(self.simulator, "robot")
            robot = open_robot(self.env) if open_robot else Robot()
            metrics = self._open_metrics(robot)
            self.dealer = Dealer(self.env, robot, horizon)
            self._conditions = self.dealer.settle(parse_conditions(config.perturb))
        if len(self._conditions) > self.env.num_envs:
            raise InputError(
                f"{units.count(self.env.num_envs, 'env')} cannot cover {len(self._conditions)} conditions.",
                "Raise --num_envs, or give --perturb fewer levels.",
            )
        self._rollouts = Rollouts(self.env, self.terms, horizon, metrics)
        self.contract = Contract(
            task=self.task.name,
            env_config_hash=fingerprint(env_config),
            simulator=self.simulator.name,
            simulator_version=self.simulator.version() or "unknown",
            device=self.env.device.partition(":")[0],
            num_envs=self.env.num_envs,
            benchmark_steps=steps,
            seed=config.seed,
            episode_seed=episode_seed,
            episodes_per_env=config.episodes_per_env,
            success_terms=self.terms.success,
            curriculum=curriculum.stage_label(stage, stage_terms),
            fixed_horizon=config.fixed_horizon,
            perturbations=tuple(map(str, self._conditions)),
            world_hash=fingerprint([self._restored.world_hash, config.restore]),
            physics=self._restored.physics,
        )
        code = code_hash()
        self.setup = Setup(
            scenario=config.scenario,
            overrides=list(config.overrides),
            imports=list(config.imports),
            enable_cameras=config.enable_cameras,
            restore=config.restore,
            activation=config.activation,
            restored=self._restored.restored,
            env_config=env_config,
            steps_needed=needed,
            code_hash=code,
            cache_key=fingerprint([code, [list(one.signals.items()) for one in metrics], config.custom_metrics]),
            stage=asdict(stage),
            curriculum={term.name: without(asdict(term), ["name", "warning"]) for term in stage_terms},
            success_source=getattr(self.env, "success_source", None),
            custom_metrics=list(config.custom_metrics),
            metric_units=self._robot_metrics.units,
            absent_metrics=self._robot_metrics.absent,
        )
        self.provenance = capture(context.command)

    @property
    def warnings(self) -> list[str]:
        """What a reader of any score from this launch must be told."""
        return [*self._warnings, *getattr(self.env, "warnings", ())]

    def load(self, checkpoint: Path, named: bool = True) -> LoadedCheckpoint:
        """Load a checkpoint onto the env's device. TorchScript, being a program, runs only if the user `named` it.

        Raises:
            InputError: It cannot be read, or its shapes do not fit the task.
            Refusal: Its run needs other settings than those that this launch restored.
        """
        # Hashed first, so that a file which is replaced while it is being read is later found to have changed.
        digest = file_sha256(checkpoint) if checkpoint.is_file() else ""
        policy = open_policy(checkpoint, self.env.device, self.config.activation, torchscript=named)
        run, differences = self._run_of(checkpoint, policy)
        with torch.inference_mode():
            policy.reset()
            given, wanted = policy(as_tensors(self._example)).shape[-1], self.env.action_space.size
        if given != wanted:
            raise InputError(
                f"{checkpoint} gives {given} actions, and {self.task.name} takes {wanted}.",
                "Check that --task is the one that it was trained on.",
            )
        notes = list(policy.notes)
        if differences is None:
            notes.append(f"{run.name} saved no env config, so nothing shows that it was trained with these settings.")
        iteration = checkpoint_iteration(checkpoint)
        subject = CheckpointInfo(str(checkpoint), policy.weights_hash, run.name, iteration, run.iterations, digest)
        return LoadedCheckpoint(subject, policy, notes)

    def play(
        self,
        policies: Sequence[LoadedPolicy],
        seed: int,
        owner: NDArray[np.intp] | None = None,
        on_step: OnStep = lambda taken, step: None,
        hooks: Sequence[Perturbation] = (),
        conditions: Sequence[Condition] | None = None,
    ) -> Episodes:
        """One rollout from a seeded reset.

        Args:
            policies: Those that act.
            seed: Draws the episodes.
            owner: For each env, the index of the policy that drives it. None gives every env to the first.
            on_step: Called after each step with the number of steps so far.
            hooks: Further perturbations, such as one that only draws the scene before each step.
            conditions: Those to deal across the envs, with their levels settled. None takes the config's.
        """
        dealt = self._conditions if conditions is None else conditions
        levels = self.dealer.deal(dealt, seed, owner) if dealt else {}
        with torch.inference_mode():
            perturbations = self.dealer.perturbations(levels, seed, lambda: self._spreads(policies, owner))
            episodes = self._rollout(policies, seed, owner, [*perturbations, *hooks], on_step)
        columns = {LEVEL + name: values[episodes["env"]] for name, values in levels.items()}
        return Episodes(episodes.columns | columns, episodes.terms)

    def default_sweep(self) -> list[Condition]:
        """Every perturbation that the task supports, at the levels that suit its robot, as far as the envs go round."""
        skipped = self.dealer.skipped()
        conditions = self.dealer.settle([Condition(name) for name in PERTURBATIONS if name not in skipped])
        kept = min(len(conditions), self.env.num_envs)
        return [conditions[index * len(conditions) // kept] for index in range(kept)]

    def progress(self, label: str) -> OnStep:
        """An `on_step` that moves the progress bar."""
        return lambda taken, step: self.context.progress(label, taken, self.contract.benchmark_steps)

    def differences(self, checkpoint: LoadedCheckpoint) -> list[dict[str, Any]]:
        """Every setting in which the task still differs from the checkpoint's saved config, the weightiest first."""
        return self._run_of(Path(checkpoint.subject.checkpoint), checkpoint.policy)[1] or []

    def contract_of(self, seed: int, conditions: Sequence[Condition] | None = None) -> Contract:
        """The contract of a rollout, given what `play` was."""
        dealt = self._conditions if conditions is None else conditions
        return replace(self.contract, episode_seed=seed, perturbations=tuple(str(one) for one in dealt))

    def evaluation(
        self, checkpoint: LoadedCheckpoint, episodes: Episodes, seed: int, conditions: Sequence[Condition] | None = None
    ) -> Evaluation:
        """The record of a whole batch that one checkpoint played, given what `play` was."""
        return Evaluation(
            checkpoint.subject,
            self.contract_of(seed, conditions),
            episodes,
            replace(self.setup, differences=self.differences(checkpoint)),
            checkpoint.notes + self.warnings,
            self.provenance,
        )

    def _open_metrics(self, robot: Robot) -> list[StepMetric]:
        own = list(self.env.episode_metrics())
        self._robot_metrics = RobotMetrics(self.env, robot, own, self.config.episodes_per_env > 1)
        taken = [*own, *self._robot_metrics.units, *self.terms.names, *_SCORES]
        custom = CustomMetrics(self.env, self.config.metric_specs, taken)
        if custom.signals and not (isinstance(self.env, ShowsLastStep) or getattr(self.env, "resets_late", False)):
            self._warnings.append("This env resets before it can be read, so custom metrics miss each last step.")
        return [one for one in (self._robot_metrics, custom) if one.signals]

    def _rollout(
        self,
        policies: Sequence[LoadedPolicy],
        seed: int,
        owner: NDArray[np.intp] | None,
        hooks: Sequence[Perturbation],
        on_step: OnStep,
    ) -> Episodes:
        policy: Policy = policies[0] if owner is None else StackedPolicy(policies, owner)
        clip = self._clip(policies, owner)
        episodes, steps = self._rollouts.play(policy, self._reset(seed), clip, [*hooks, self._robot_metrics], on_step)
        self.env_steps += steps * self.env.num_envs
        return episodes

    def _spreads(
        self, policies: Sequence[LoadedPolicy], owner: NDArray[np.intp] | None
    ) -> dict[GroupKey, torch.Tensor]:
        """Each input's spread under each env's policy, from an unperturbed rollout of the contract's own seed."""
        owners = np.zeros(self.env.num_envs, dtype=np.intp) if owner is None else owner
        key = [policy.weights_hash for policy in policies], owners.tobytes()
        if self._last_spreads[0] != key:
            spread = InputSpread(self.env.num_envs, self.env.device)
            progress = self.progress("Measuring how much each observation varies")
            self._rollout(policies, self.contract.seed, owner, [spread], progress)
            self._last_spreads = key, spread.spreads(torch.as_tensor(owners, device=self.env.device), len(policies))
        return self._last_spreads[1]

    def _first_settings(self, checkpoints: Sequence[Path], named: Collection[str]) -> SavedSettings | None:
        for checkpoint in checkpoints:
            try:
                policy = open_policy(checkpoint, "cpu", self.config.activation, torchscript=str(checkpoint) in named)
            except InputError:  # Whoever loads that checkpoint reports it.
                continue
            return saved_settings(run_of(checkpoint), policy)
        return None

    def _run_of(self, checkpoint: Path, policy: LoadedPolicy) -> tuple[Run, list[dict[str, Any]] | None]:
        """A checkpoint's run, and how the task differs from its saved config. That is None if it saved none."""
        if (run := run_of(checkpoint)) not in self._runs:
            saved = saved_settings(run, policy)
            self._runs[run] = run, self._compared_with(saved) if saved else None
        return self._runs[run]

    def _compared_with(self, saved: SavedSettings) -> list[dict[str, Any]]:
        if self.config.restore:
            self._restored.require_fit(saved)
        return self._restored.differences_from(saved)

    def _clip(self, policies: Sequence[LoadedPolicy], owner: NDArray[np.intp] | None) -> float | torch.Tensor | None:
        clips = [policy.clip_actions for policy in policies]
        if owner is None or len(set(clips)) == 1:
            return clips[0]
        bounds = np.array([np.inf if clip is None else clip for clip in clips], dtype=np.float32)
        return torch.as_tensor(bounds[owner, None], device=self.env.device)

    def _reset(self, seed: int) -> Observations:
        """Reset, and notice an env that one checkpoint's rollout leaves different for the next."""
        observations = self.env.reset(seed)
        digest = hashlib.sha256()
        for group in as_tensors(observations).values():
            if isinstance(group, torch.Tensor) and group.ndim <= 2:  # Renderers are not exact.
                digest.update(group.float().round(decimals=3).add(0.0).cpu().numpy().tobytes())
        warning = (
            f"{self.task.name} started differently twice from one seed, so its scores will not repeat exactly. "
            "Check it for an unseeded generator, or for state that survives a reset."
        )
        if self._starts.setdefault(seed, digest.hexdigest()) != digest.hexdigest() and warning not in self._warnings:
            self._warnings.append(warning)
        return observations
