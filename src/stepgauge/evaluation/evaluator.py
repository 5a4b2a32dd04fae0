"""A live env set up for an exam, on which any number of checkpoints can be played."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from stepgauge.agents.loading import open_policy
from stepgauge.base.errors import InputError
from stepgauge.base.files import file_sha256
from stepgauge.base.trees import without
from stepgauge.evaluation import restore
from stepgauge.evaluation.code_hash import code_hash
from stepgauge.evaluation.config import EvalConfig
from stepgauge.evaluation.rollout import as_tensors, rollout, task_terms
from stepgauge.measure.provenance import capture
from stepgauge.protocols import JobContext, Observations, Policy, Simulator, Step, Task
from stepgauge.results.contract import Contract, fingerprint
from stepgauge.results.episodes import Episodes
from stepgauge.results.evaluation import CheckpointInfo, Evaluation, Setup
from stepgauge.runs.folder import Run, checkpoint_iteration, run_of
from stepgauge.sims.registry import open_task


@dataclass(frozen=True)
class LoadedCheckpoint:
    """A checkpoint, loaded and known to fit the task."""

    subject: CheckpointInfo
    policy: Any
    notes: list[str]


class Evaluator:
    """Starts the simulator, with the settings that the runs' policies were trained with.

    Args:
        context: The job's context.
        exam: What to test on, with its task settled.
        runs: The runs whose checkpoints will be played. They must agree on what a policy sees and does.
        watch: If the env is to be shown or filmed, called just before it is built, to add a viewer to its config.
    """

    __test__ = False

    def __init__(
        self,
        context: JobContext,
        eval_config: EvalConfig,
        runs: Sequence[Run],
        watch: Callable[[Simulator, Task], None] | None = None,
    ) -> None:
        self.context, self.eval_config = context, eval_config
        self.env_steps = 0
        context.progress(f"Starting {eval_config.task}")
        self.simulator, self.task = open_task(eval_config.request(render=watch is not None))
        for note in self.task.notes:
            context.note(note)
        if idle := [word for word in eval_config.overrides if word.startswith("agent.")]:
            context.note(f"{' '.join(idle)} has no effect: a checkpoint acts as its own run's agent config says.")
        self._saved = {run.path: (run, config) for run in runs if (config := run.env_config()) is not None}
        restored = []
        if eval_config.restore and self._saved:
            restored = restore.restore(self.task, next(iter(self._saved.values()))[1], eval_config.overrides)
        config = without(self.task.config(), self.task.incidental_settings)

        if watch is not None:
            watch(self.simulator, self.task)
        self.env = self.task.make_env()
        context.close_later(self.env.close)
        self.env.freeze_curriculum()
        if eval_config.restore:  # Only now: building an env fills in parts of its config.
            restore.refuse_mismatches(self.task, self._saved.values(), eval_config.overrides)
        self.terms = task_terms(self.env).with_success(eval_config.success)

        limit = self.env.max_episode_length
        needed = None if limit is None else limit * eval_config.episodes_per_env
        if (steps := eval_config.benchmark_steps or needed) is None:
            raise InputError(f"{self.task.name} has no episode limit.", "Give a step budget with --benchmark_steps.")
        self.contract = Contract(
            task=self.task.name,
            env_config_hash=fingerprint(config),
            simulator=self.simulator.name,
            simulator_version=self.simulator.version() or "unknown",
            device=self.env.device.partition(":")[0],
            num_envs=self.env.num_envs,
            benchmark_steps=steps,
            seed=eval_config.seed,
            episode_seed=eval_config.seed if eval_config.episode_seed is None else eval_config.episode_seed,
            episodes_per_env=eval_config.episodes_per_env,
            success_terms=self.terms.success,
        )
        self.setup = Setup(
            scenario=eval_config.scenario,
            overrides=list(eval_config.overrides),
            imports=list(eval_config.imports),
            enable_cameras=eval_config.enable_cameras,
            restore=eval_config.restore,
            activation=eval_config.activation,
            restored=[restore.as_json(difference) for difference in restored],
            env_config=config,
            steps_needed=needed,
            code_hash=code_hash(),
        )
        self.provenance = capture(context.command)
        self.warnings: list[str] = []
        self._starts: dict[int, str] = {}
        self._differences: dict[Path, list[dict[str, Any]]] = {}
        self._runs = {run.path: run for run in runs}
        with torch.inference_mode():
            self._example = self._reset(self.contract.episode_seed)

    def load(self, checkpoint: Path, named: bool = True) -> LoadedCheckpoint:
        """Load a checkpoint onto the env's device. TorchScript, being a program, runs only if the user `named` it.

        Raises:
            InputError: It cannot be read, or its shapes do not fit the task.
        """
        policy = open_policy(checkpoint, self.env.device, self.eval_config.activation, torchscript=named)
        with torch.inference_mode():
            policy.reset()
            given, wanted = policy(as_tensors(self._example)).shape[-1], self.env.action_space.size
        if given != wanted:
            raise InputError(
                f"{checkpoint} gives {given} actions, and {self.task.name} takes {wanted}.",
                "Check that --task is the one that it was trained on.",
            )
        run = self._run_of(checkpoint)
        notes = list(policy.notes)
        if run.path not in self._saved:
            notes.append(f"{run.name} saved no env config, so nothing shows that it was trained with these settings.")
        subject = CheckpointInfo(
            str(checkpoint),
            policy.weights_hash,
            run.name,
            checkpoint_iteration(checkpoint),
            run.iterations,
            file_sha256(checkpoint),
        )
        return LoadedCheckpoint(subject, policy, notes)

    def play(self, policy: Policy, seed: int, clip_actions: Any, on_step: Callable[[int, Step], None]) -> Episodes:
        """One rollout from a seeded reset. See `rollout` for the arguments."""
        with torch.inference_mode():
            episodes, steps = rollout(
                self.env,
                policy,
                self._reset(seed),
                self.terms,
                steps=self.contract.benchmark_steps,
                episodes_per_env=self.contract.episodes_per_env,
                clip_actions=clip_actions,
                on_step=on_step,
            )
        self.env_steps += steps * self.env.num_envs
        return episodes

    def progress(self, label: str) -> Callable[[int, Step], None]:
        """An `on_step` that moves the progress bar."""
        return lambda taken, step: self.context.progress(label, taken, self.contract.benchmark_steps)

    def differences(self, loaded_checkpoint: LoadedCheckpoint) -> list[dict[str, Any]]:
        """Every setting in which the task still differs from the checkpoint's saved config."""
        run = self._run_of(Path(loaded_checkpoint.subject.checkpoint))
        if run.path in self._saved and run.path not in self._differences:
            saved = self._saved[run.path][1]
            found = [*restore.mismatches(self.task, saved, ()), *restore.other_differences(self.task, saved)]
            self._differences[run.path] = [restore.as_json(difference) for difference in found]
        return self._differences.get(run.path, [])

    def evaluation(self, loaded_checkpoint: LoadedCheckpoint, episodes: Episodes, seed: int) -> Evaluation:
        """The record of a whole batch that one checkpoint played."""
        return Evaluation(
            loaded_checkpoint.subject,
            replace(self.contract, episode_seed=seed),
            episodes,
            replace(self.setup, differences=self.differences(loaded_checkpoint)),
            loaded_checkpoint.notes + self.warnings,
            self.provenance,
        )

    def _run_of(self, checkpoint: Path) -> Run:
        run = run_of(checkpoint)
        return self._runs.setdefault(run.path, run)

    def _reset(self, seed: int) -> Observations:
        """Reset, and notice an env that one checkpoint's rollout leaves different for the next."""
        observations = self.env.reset(seed)
        digest = hashlib.sha256()
        for group in as_tensors(observations).values():
            if isinstance(group, torch.Tensor) and group.ndim <= 2:  # Renderers are not exact.
                digest.update(group.float().round(decimals=3).add(0.0).cpu().numpy().tobytes())
        if self._starts.setdefault(seed, digest.hexdigest()) != digest.hexdigest() and not self.warnings:
            self.warnings.append(
                f"{self.task.name} started differently twice from one seed, so its scores will not repeat exactly. "
                "Check it for an unseeded generator, or for state that survives a reset."
            )
        return observations
