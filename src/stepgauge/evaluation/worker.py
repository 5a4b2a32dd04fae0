"""The one worker of `eval`, `rank`, `robustness`, `play` and `export`: a simulator that answers `requests`."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from stepgauge.agents.stacked import can_share
from stepgauge.base.errors import InputError
from stepgauge.evaluation import requests
from stepgauge.evaluation.build import BuiltEnv
from stepgauge.evaluation.cache import RolloutCache
from stepgauge.evaluation.evaluator import Evaluator, LoadedCheckpoint
from stepgauge.evaluation.file_watcher import FileWatcher
from stepgauge.evaluation.folders import save_evaluation
from stepgauge.evaluation.policy_files import PolicyFiles
from stepgauge.evaluation.preflight import naming_the_scenario, preflight
from stepgauge.evaluation.requests import REQUESTS, Launch, Reply, WorkerOptions
from stepgauge.evaluation.run_task import found_task
from stepgauge.evaluation.task_search import simulator_of
from stepgauge.protocols import JobContext, Simulator, Task
from stepgauge.results.conditions import CONTROL, NOISE, parse_conditions
from stepgauge.results.contract import derived_seed
from stepgauge.results.robustness import rotations
from stepgauge.results.spec import EvalSpec
from stepgauge.runs.folder import run_of
from stepgauge.sims.registry import open_task
from stepgauge.sims.viewing import offscreen_backend


class EvaluationWorker:
    """Has a method for each kind of request. It builds one env at most, for the first request that needs one."""

    def __init__(self, context: JobContext, options: WorkerOptions) -> None:
        self._context, self._options = context, options
        self._simulator: Simulator | None = None
        self._watcher = FileWatcher()
        self._files: PolicyFiles | None = None
        self._evaluator: Evaluator | None = None
        self._cache: RolloutCache | None = None
        self._loaded: dict[str, LoadedCheckpoint] = {}
        if options.render and (backend := offscreen_backend()):  # MuJoCo reads it once, as it is imported.
            os.environ["MUJOCO_GL"] = backend

    def answer(self, method: str, request: dict[str, Any]) -> Reply:
        """The reply to a request in its JSON form, with what was simulated for it."""
        rollouts, env_steps = self._spent()
        reply: Reply = getattr(self, method)(REQUESTS[method].from_json(request))
        return replace(
            reply,
            rollouts=self._spent()[0] - rollouts,
            env_steps=self._spent()[1] - env_steps,
            warnings=[*reply.warnings, *(self._evaluator.warnings if self._evaluator else ())],
        )

    def check(self, request: requests.Check) -> requests.Plan:
        if request.specs[0].task is None:
            self._context.progress("Finding the task")
            runs = list(dict.fromkeys(map(run_of, request.checkpoints)))
            task = found_task(request.specs[0].request(self._options.render), runs)
            self._context.note(f"The task is {task}, the only one that the saved configs fit.")
            self._simulator = simulator_of(runs[0])
            request = replace(request, specs=[replace(spec, task=task) for spec in request.specs])
        return preflight(self._policy_files(request.specs[0]), request, self._options.render)

    def open(self, request: requests.Open) -> requests.Opened:
        evaluator = self.evaluator(request.launch)
        loaded, skipped = self._load(evaluator, request.checkpoints, request.baseline)
        return requests.Opened(
            evaluator.spec,
            evaluator.contract,
            evaluator.setup,
            evaluator.terms,
            evaluator.provenance,
            [checkpoint.subject for checkpoint in loaded],
            {checkpoint.subject.checkpoint: replace(checkpoint.setup, env_config={}) for checkpoint in loaded},
            can_share([checkpoint.policy for checkpoint in loaded]),
            self._cached(evaluator).store,
            skipped=skipped,
            warnings=[note for checkpoint in loaded for note in checkpoint.notes],
        )

    def play_shared(self, request: requests.PlayShared) -> Reply:
        cache = self._cached(self.evaluator(request.launch))
        checkpoints = [self._loaded[path] for path in request.checkpoints]
        cache.play_shared(checkpoints, request.owner, request.seed, request.path, request.label)
        return Reply()

    def evaluate(self, request: requests.Evaluate) -> requests.Played:
        evaluator, spec = self.evaluator(request.launch), request.launch.spec
        checkpoint = evaluator.load(Path(request.checkpoint))
        label = f"Evaluating {Path(request.checkpoint).name}" + (f" in {spec.scenario}" if spec.scenario else "")
        evaluation = evaluator.evaluate(checkpoint, evaluator.contract.episode_seed, label)
        if spec.success is None:  # Some Gymnasium envs speak of success only once they have one.
            evaluation = replace(evaluation.rescored(evaluator.env.success_terms), spec=evaluation.spec)
        evaluation = replace(evaluation, notes=request.notes + evaluation.notes)
        return requests.Played([save_evaluation(evaluation, request.folder, request.stem)])

    def play_batches(self, request: requests.PlayBatches) -> requests.Played:
        evaluator = self.evaluator(request.launch)
        if request.reload:
            self._loaded = {path: kept for path, kept in self._loaded.items() if path not in request.labels}
        loaded, skipped = self._load(evaluator, list(request.labels), request.baseline, request.purpose == "search")
        cache, results = self._cached(evaluator), []
        for checkpoint in loaded:
            label = request.labels[checkpoint.subject.checkpoint]
            play = cache.evaluate if request.purpose == "search" else cache.held_out
            results.append(play(checkpoint, label))
        return requests.Played(results, skipped=skipped)

    def settle(self, request: requests.Settle) -> requests.Settled:
        evaluator = self.evaluator(replace(request.launch, spec=replace(request.launch.spec, perturb=())))
        asked, noise_scale = parse_conditions(request.perturb), request.launch.spec.noise_scale
        conditions, unapplied = (
            evaluator.sweep_conditions(asked) if request.is_sweep else (evaluator.dealer.settle(asked), {})
        )
        names = [condition.name for condition in conditions if condition != CONTROL]
        if NOISE in names and request.reference and not noise_scale:
            noise_scale = evaluator.measure_noise_scale(evaluator.load(Path(request.reference)).policy)
        return requests.Settled(
            list(map(str, conditions)),
            unapplied,
            {name: evaluator.dealer.unperturbed_level(name) for name in names},
            list(noise_scale),
            evaluator.env.step_dt,
            evaluator.built.inputs_hash,
        )

    def sweep(self, request: requests.SweepLevels) -> requests.Swept:
        evaluator, spec = self.evaluator(request.launch), request.launch.spec
        loaded = [evaluator.load(Path(path)) for path in request.checkpoints]
        conditions = parse_conditions(request.conditions)
        envs_per_level = math.ceil(request.episodes_per_level / spec.episodes_per_env)
        plan = rotations(len(conditions), evaluator.env.num_envs, envs_per_level)
        cache, first_seed = self._cached(evaluator), evaluator.contract.episode_seed
        results: dict[str, list[Path]] = {path: [] for path in request.checkpoints}
        for path, checkpoint in zip(request.checkpoints, loaded, strict=True):
            for number, dealt in enumerate(plan):
                name = Path(path).name
                label = f"Evaluating {name} in {spec.scenario}" if spec.scenario else f"Perturbing {name}"
                if len(plan) > 1:
                    label += f" (rollout {number + 1} of {len(plan)})"
                seed = derived_seed("robustness", first_seed, number) if number else first_seed
                results[path].append(cache.perturbed(checkpoint, seed, [conditions[index] for index in dealt], label))
        return requests.Swept(results, evaluator.env.step_dt)

    def sweep_shared(self, request: requests.SweepShared) -> requests.Played:
        evaluator = self.evaluator(request.launch)
        loaded, skipped = self._load(evaluator, request.checkpoints, None)
        if skipped:
            return requests.Played([], skipped=skipped)
        conditions = parse_conditions(request.conditions)
        return requests.Played(
            [self._cached(evaluator).perturbed_shared(loaded, request.seed, conditions, request.label)]
        )

    def show(self, request: requests.Show) -> requests.Shown:
        from stepgauge.evaluation.play.player import Player

        player = Player(self._context, request, self._policy_files(request.launch.spec))
        return player.show(self.evaluator(request.launch, player.open_viewer))

    def diagnose(self, request: requests.Diagnose) -> requests.Diagnosed:
        evaluator = self.evaluator(request.launch)
        from stepgauge.evaluation.sim2sim.search import Diagnosis

        return requests.Diagnosed(
            Diagnosis(evaluator, Path(request.checkpoint)).run(request.video), evaluator.provenance
        )

    def export(self, request: requests.WriteBundle) -> requests.Exported:
        from stepgauge.evaluation.export import BundleWriter

        writer = BundleWriter(request, self._policy_files(request.launch.spec))
        return writer.write(self.evaluator(request.launch, writer.prepare))

    def evaluator(self, launch: Launch, prepare: Callable[[Task], None] = lambda task: None) -> Evaluator:
        """The launch's live env. `prepare` may change the task's config just before the env is built."""
        if self._evaluator is None:
            files = self._policy_files(launch.spec)
            built = BuiltEnv(self._context, launch, files, self._watcher, self._options.render, prepare)
            self._evaluator = Evaluator(self._context, built, files)
        self._evaluator.perturb_as(launch.spec)
        return self._evaluator

    def _policy_files(self, spec: EvalSpec) -> PolicyFiles:
        """Starts the simulator first, which imports the classes of a lab's own networks. Some can start only once."""
        if self._simulator is None:
            self._context.progress(f"Starting {spec.task}")
            with naming_the_scenario(spec), self._watcher:
                self._simulator = open_task(spec.request(self._options.render))[0]
        if self._files is None or self._files.spec != spec:
            self._files = PolicyFiles(self._simulator, spec, self._options.named)
        return self._files

    def _cached(self, evaluator: Evaluator) -> RolloutCache:
        if self._cache is None:
            assert self._options.cache is not None, "the command named no folder for its episodes"
            self._cache = RolloutCache(evaluator, self._options.cache)
        return self._cache

    def _load(
        self, evaluator: Evaluator, checkpoints: Sequence[str], baseline: str | None, try_activation: bool = True
    ) -> tuple[list[LoadedCheckpoint], dict[str, str]]:
        """The checkpoints that fit the launch, and why each other one does not. The baseline has to."""
        skipped = {}
        for path in [*filter(None, [baseline]), *checkpoints]:
            try:
                if path not in self._loaded:
                    self._loaded[path] = evaluator.load(Path(path), try_activation)
            except InputError as error:
                if path == baseline:
                    raise
                skipped[path] = str(error)
        return [self._loaded[path] for path in checkpoints if path in self._loaded], skipped

    def _spent(self) -> tuple[int, int]:
        """The rollouts and the env steps that have been played so far."""
        return self._cache.rollouts if self._cache else 0, self._evaluator.env_steps if self._evaluator else 0


def open_evaluator(context: JobContext, spec: EvalSpec, checkpoints: Sequence[Path] = ()) -> Evaluator:
    """A live env in this process, set up as `eval` would set it up for these checkpoints."""
    paths = list(map(str, checkpoints))
    worker = EvaluationWorker(context, WorkerOptions(named=paths))
    plan = worker.check(requests.Check([spec], paths)).require_all()
    return worker.evaluator(Launch(plan.specs[0], plan.stage, checkpoints=paths))
