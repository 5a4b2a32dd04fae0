"""From a spec to a live env and its contract: the engine, the joint order, the restored settings and the curriculum."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from stepgauge.base.errors import InputError
from stepgauge.base.trees import lookup, without
from stepgauge.evaluation import curriculum
from stepgauge.evaluation.code_hash import code_hash
from stepgauge.evaluation.file_watcher import FileWatcher
from stepgauge.evaluation.policy_files import PolicyFiles
from stepgauge.evaluation.requests import Launch
from stepgauge.evaluation.restore import SavedSettings, saved_settings
from stepgauge.evaluation.restored_task import RestoredTask
from stepgauge.evaluation.rollout import Horizon, task_terms
from stepgauge.evaluation.world_files import world_files
from stepgauge.protocols import JobContext, Task
from stepgauge.results.contract import Contract, fingerprint
from stepgauge.results.evaluation import Setup
from stepgauge.results.stage import is_trained_stage
from stepgauge.runs.folder import run_of
from stepgauge.sims.abilities import ReportsSuccess, ResetsLate

_CHANGES_NOTHING_PLAYED = re.compile(r"(env\.)?(episode_length_s|max_episode_steps|vectorization_mode)\s*=")
"""Overrides that only cut episodes short, or say how the envs are batched."""
_OF_INPUTS = re.compile(r"obs|ordering|^physics$")


class BuiltEnv:
    """An env with the settings that a policy ships with, and with its curriculum frozen.

    Args:
        context: The job's context.
        launch: What to build.
        files: Opens the launch's checkpoints.
        watcher: Has been on since before the task was imported.
        render: Whether the env is to be shown or filmed.
        prepare: Changes the task's config just before the env is built, without changing the contract.

    Attributes:
        spec: The launch's, with the task's own name and the curriculum's stage spelt out.
        files: Those that the task has read so far.
        first_observations: From a reset with the contract's episode seed.
        inputs_hash: Equal for envs whose observations are in the same order and on the same scale.
        contract, setup: All of them but what depends on perturbations and metrics.
    """

    def __init__(
        self,
        context: JobContext,
        launch: Launch,
        files: PolicyFiles,
        watcher: FileWatcher,
        render: bool,
        prepare: Callable[[Task], None],
    ) -> None:
        spec, self.simulator, self.watcher = launch.spec, files.simulator, watcher
        context.progress(f"Starting {spec.task}")
        saved = _first_settings(launch, files)
        with watcher:
            self.restored = RestoredTask(self.simulator, spec.request(render), saved, spec.restore)
        self.task = task = self.restored.task
        for note in task.notes:
            context.note(note)
        if idle := [word for word in spec.overrides if word.startswith("agent.")]:
            context.note(f"{' '.join(idle)} has no effect: a checkpoint acts as its own run's agent config says.")
        policy_hash = hash_policy_settings(task, saved)
        self.inputs_hash = fingerprint(
            [change for change in self.restored.restored if _OF_INPUTS.search(change["key"])]
        )

        prepare(task)
        with watcher:
            self.env = env = task.make_env()
        context.close_later(env.close)
        self.restored.require_built_as_trained(env)

        def config_with(overrides: Sequence[str]) -> dict[str, Any]:
            return self.simulator.load_task(replace(spec.request(render), overrides=overrides)).config()

        episode_seed = spec.seed if spec.episode_seed is None else spec.episode_seed
        with torch.inference_mode(), watcher:
            stage_terms = curriculum.freeze(env, launch.stage, spec.overrides, config_with)
            self.first_observations = env.reset(episode_seed)  # Some tasks read their files only now.
        self.files = world_files(self.restored.env_config, watcher, env)
        self.terms = task_terms(env, spec.fixed_horizon).with_success(spec.success)
        self.resets_late = isinstance(env, ResetsLate) and env.resets_late

        steps_needed = None
        if env.max_episode_length is not None:
            late_resets = spec.episodes_per_env - 1 if self.resets_late else 0
            steps_needed = env.max_episode_length * spec.episodes_per_env + late_resets
        if (steps := spec.benchmark_steps or steps_needed) is None:
            raise InputError(f"{task.name} has no episode limit.", "Give a step budget with --benchmark_steps.")
        self.horizon = Horizon(steps, spec.episodes_per_env, spec.fixed_horizon)

        self._stage = launch.stage
        self.spec = replace(
            spec, task=task.name, curriculum=curriculum.pinned(spec.curriculum, launch.stage, stage_terms)
        )
        self.contract = Contract(
            task=task.name,
            env_config_hash=self.config_hash(self.restored.env_config),
            simulator=self.simulator.name,
            simulator_version=self.simulator.version() or "unknown",
            device=env.device.partition(":")[0],
            num_envs=env.num_envs,
            benchmark_steps=steps,
            seed=spec.seed,
            episode_seed=episode_seed,
            episodes_per_env=spec.episodes_per_env,
            success_terms=self.terms.success,
            curriculum=curriculum.stage_label(launch.stage, stage_terms),
            fixed_horizon=spec.fixed_horizon,
            world_hash=fingerprint([self.files.without_paths(self.restored.world_config), spec.restore]),
            physics=self.restored.physics,
            files_hash=self.files.fingerprint,
        )
        self.setup = Setup(
            restored=self.restored.restored,
            env_config=self.restored.env_config,
            policy_hash=policy_hash,
            steps_needed=steps_needed,
            step_dt=env.step_dt,
            time_limit=env.max_episode_length,
            code_hash=code_hash(),
            stage=asdict(launch.stage),
            curriculum={term.name: without(asdict(term), ["name"]) for term in stage_terms},
            success_source=env.success_source if isinstance(env, ReportsSuccess) else None,
        )

    def unlike_training(self, checkpoint: Path) -> str:
        """Why this is not the world that a checkpoint was trained in, for a check against training. Empty if it is."""
        if self.restored.plays_controller:
            return "It was played in plain MuJoCo, and not on the task that it was trained on."
        if departures := [word for word in self.restored.departures() if not _CHANGES_NOTHING_PLAYED.match(word)]:
            return f"It was played with {shlex.join(departures)}, and not with its run's own settings."
        stage, terms = self._stage, self.setup.curriculum
        is_own_stage = is_trained_stage(self.setup.stage, terms)
        if is_own_stage and stage.logged_by_others and any(term["source"] for term in terms.values()):
            own = curriculum.find_stage("trained", [checkpoint])  # The stage is that of the run which got furthest.
            levels = [stage.logged, *stage.logged_by_others]
            is_own_stage = own.steps == stage.steps and all(logged == own.logged for logged in levels)
        return "" if is_own_stage else "Its curriculum is not known to stand where its training left it."

    def config_hash(self, config: dict[str, Any]) -> str:
        """A hash of a config in which the files that it names count by their content, wherever they lie."""
        return fingerprint(self.files.without_paths(config))


def hash_policy_settings(task: Task, saved: SavedSettings | None) -> str:
    """A hash of the settings that decide what a policy sees and does, and so ship with it."""
    config = without(task.config(), task.incidental_settings)
    keys = saved.policy_keys(task) if saved else task.policy_settings
    return fingerprint({key: lookup(config, key) for key in keys})


def _first_settings(launch: Launch, files: PolicyFiles) -> SavedSettings | None:
    for path in map(Path, launch.checkpoints):
        try:
            policy = files.open(path)
        except InputError:  # Whoever loads that checkpoint reports it.
            continue
        return saved_settings(run_of(path), policy)
    return None
