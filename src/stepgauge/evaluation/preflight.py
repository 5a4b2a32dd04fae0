"""Everything that can be checked before an env is built."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stepgauge.base.errors import InputError
from stepgauge.evaluation.activation_trial import ENOUGH_ENVS
from stepgauge.evaluation.curriculum import find_stage
from stepgauge.evaluation.inputs import trained_inputs
from stepgauge.evaluation.metrics.custom import load_metric
from stepgauge.evaluation.policy_files import PolicyFiles
from stepgauge.evaluation.requests import Check, Plan
from stepgauge.evaluation.restore import SavedSettings, saved_settings
from stepgauge.evaluation.restored_task import RestoredTask
from stepgauge.results.custom_metric import CustomMetric
from stepgauge.results.spec import EvalSpec
from stepgauge.runs import layout
from stepgauge.runs.folder import Run, run_of
from stepgauge.sims.abilities import Stage

_ENVS_AGAINST_TRAINING = 32
"""With fewer, a policy that fails in half of its episodes often passes for one that fails in a tenth."""
_LOGS = (layout.EVENT_FILE, layout.WANDB_FILE)


def preflight(files: PolicyFiles, request: Check, render: bool) -> Plan:
    """Configure the task for every scenario, and read every checkpoint.

    Raises:
        InputError: A scenario has a bad override, the baseline is unreadable, or a run's settings cannot be restored.
    """
    specs = request.specs
    for spec in specs:
        with naming_the_scenario(spec):
            files.simulator.load_task(spec.request(render))
    for word in specs[0].custom_metrics:
        load_metric(CustomMetric.parse(word))
    baseline = files.identify(Path(request.baseline))[0] if request.baseline else None

    saved: dict[Run, SavedSettings | None] = {}
    readable: dict[str, Run] = {}
    skipped, envs_to_check = {}, 0
    for path in dict.fromkeys([*request.checkpoints, *filter(None, [request.baseline])]):
        try:
            policy = files.open(Path(path))
        except InputError as error:
            skipped[path] = str(error)
            continue
        if policy.activation_source == "task":
            envs_to_check = ENOUGH_ENVS
        readable[path] = run = run_of(path)
        if run not in saved:
            saved[run] = saved_settings(run, policy)
            if trained_inputs(policy) or any(layout.files_of(run.path, kind) for kind in _LOGS):
                envs_to_check = max(envs_to_check, _ENVS_AGAINST_TRAINING)

    launch_keys = {
        run: tuple(
            RestoredTask(files.simulator, spec.request(render), settings, spec.restore).launch_key for spec in specs
        )
        for run, settings in saved.items()
    }
    groups: dict[tuple[str, ...], list[str]] = {}
    for path, run in readable.items():
        groups.setdefault(launch_keys[run], []).append(path)
    stage = find_stage(specs[0].curriculum, list(map(Path, readable)), request.planned) if readable else Stage()
    return Plan(specs, stage, list(groups.values()), baseline, envs_to_check, skipped=skipped)


@contextmanager
def naming_the_scenario(spec: EvalSpec) -> Iterator[None]:
    """Say in which scenario a mistake lies."""
    try:
        yield
    except InputError as error:
        if not spec.scenario:
            raise
        raise InputError(f"In the scenario {spec.scenario}: {error.problem}", error.fix) from error
