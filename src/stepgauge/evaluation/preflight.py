"""Everything that can be checked before an env is built, so that a mistake costs seconds and not a night."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from stepgauge.agents.loading import open_policy
from stepgauge.agents.policy import LoadedPolicy
from stepgauge.base.errors import InputError
from stepgauge.evaluation.config import EvalConfig
from stepgauge.evaluation.curriculum import find_stage
from stepgauge.evaluation.restore import SavedSettings
from stepgauge.evaluation.restored_task import RestoredTask
from stepgauge.protocols import JobContext, Simulator, Task
from stepgauge.runs.folder import Run, run_of
from stepgauge.sims.registry import open_task


@dataclass(frozen=True)
class Preflight:
    """What a command is going to play.

    Attributes:
        configs: One for each scenario, all with the same curriculum stage pinned.
        groups: The readable checkpoints, in groups that need the same settings restored and so can share a launch.
        skipped: The other checkpoints, as `{checkpoint, reason}`.
        simulator: To give an `Evaluator` in this process, since some simulators can be started only once.
    """

    configs: list[EvalConfig]
    groups: list[list[str]]
    skipped: list[dict[str, str]]
    simulator: Simulator

    def require_all(self) -> None:
        """Refuse to go on without a checkpoint that could not be read."""
        if self.skipped:
            raise InputError(self.skipped[0]["reason"])


def preflight(
    context: JobContext,
    configs: Sequence[EvalConfig],
    checkpoints: Sequence[str],
    named: Collection[str] = (),
    simulator: Simulator | None = None,
    planned: bool = False,
) -> Preflight:
    """Configure the task for every scenario, and read every checkpoint.

    Args:
        context: The job's context.
        configs: One for each scenario, with the task settled.
        checkpoints: The files to play.
        named: Those of them that the user named one by one, which may be TorchScript.
        simulator: The simulator, if this process has already opened it.
        planned: Whether "trained" is the stage that the runs are going to reach, as they are still training.

    Raises:
        InputError: A scenario has a bad override, or a run's settings cannot be restored.
    """
    context.progress(f"Starting {configs[0].task}")
    simulator = _configured(configs[0], simulator)[0]
    for config in configs[1:]:
        _configured(config, simulator)
    for spec in configs[0].metric_specs:
        spec.load()
    by_run: dict[Run, list[str]] = {}
    saved: dict[Run, SavedSettings | None] = {}
    skipped = []
    for path in checkpoints:
        try:
            policy = open_policy(path, activation=configs[0].activation, torchscript=path in named)
        except InputError as error:
            skipped.append({"checkpoint": path, "reason": str(error)})
            continue
        if (run := run_of(path)) not in by_run:
            saved[run] = saved_settings(run, policy)
        by_run.setdefault(run, []).append(path)

    groups: dict[str, list[str]] = {}
    for run, paths in by_run.items():
        settings = saved[run] if configs[0].restore else None
        keys = [RestoredTask(simulator, config.request(), settings).launch_key for config in configs]
        groups.setdefault(keys[0], []).extend(paths)
    if readable := [Path(path) for paths in by_run.values() for path in paths]:
        stage = configs[0].stage or asdict(find_stage(configs[0].curriculum, readable, planned))
        configs = [replace(config, stage=stage) for config in configs]
    in_order = [[path for path in checkpoints if path in members] for members in map(set, groups.values())]
    return Preflight(list(configs), in_order, skipped, simulator)


def saved_settings(run: Run, policy: LoadedPolicy) -> SavedSettings | None:
    """What a policy's run saved of its env's config, if anything."""
    if (config := run.env_config()) is None:
        return None
    offered = config.get("observations")
    usual = [name for name in policy.origin.default_groups if isinstance(offered, dict) and offered.get(name)]
    return SavedSettings(run.name, config, policy.origin.groups or usual[:1])


def configure_task(config: EvalConfig, simulator: Simulator | None, render: bool = False) -> tuple[Simulator, Task]:
    """The task with a config's overrides applied, on a simulator that is already open or else on its own."""
    request = config.request(render)
    return open_task(request) if simulator is None else (simulator, simulator.load_task(request))


def _configured(config: EvalConfig, simulator: Simulator | None) -> tuple[Simulator, Task]:
    try:
        return configure_task(config, simulator)
    except InputError as error:
        if not config.scenario:
            raise
        raise InputError(f"In the scenario {config.scenario}: {error.problem}", error.fix) from error
