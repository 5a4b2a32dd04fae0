"""Which of a suite's cells run here, once the command line has had its say."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from stepgauge.agents.registry import LEARNERS
from stepgauge.base.errors import InputError, did_you_mean, require_positive
from stepgauge.base.limits import require_room
from stepgauge.bench.options import parse_options
from stepgauge.jobs.suite_file import MOST_LAUNCHES, SuiteCell
from stepgauge.jobs.suite_folder import cell_name
from stepgauge.measure.gpus.driver import GpuError
from stepgauge.measure.gpus.visible import open_driver, visible_gpus
from stepgauge.measure.secrets import redact
from stepgauge.sims.overrides import parse_overrides
from stepgauge.sims.registry import get_simulator


@dataclass(frozen=True)
class SuiteChanges:
    """What to do differently from the suite's file. `tasks` selects among its tasks; the rest replace or add."""

    launches: int | None = None
    tasks: Sequence[str] = ()
    num_envs: Sequence[int] = ()
    device: str | None = None
    seed: int | None = None
    timeout: float | None = None
    backends: str | None = None
    imports: Sequence[str] = ()
    overrides: Sequence[str] = ()
    enable_cameras: bool = False


def plan_suite(
    cells: Sequence[SuiteCell], changes: SuiteChanges, has_gpu: bool | None = None
) -> tuple[dict[str, SuiteCell], list[str]]:
    """The cells to run by the names of their folders, and a line for each task that is left out.

    Args:
        cells: As the file has them.
        changes: What to do differently.
        has_gpu: Whether the jobs will have a GPU. None asks this machine.
    """
    require_positive(launches=changes.launches, timeout=changes.timeout)
    if (changes.launches or 0) > MOST_LAUNCHES:
        raise InputError(f"{changes.launches:,} launches are over the limit.", f"Ask for {MOST_LAUNCHES:,} at most.")
    parse_overrides(changes.overrides)
    tasks = list(dict.fromkeys(cell.request.task for cell in cells))
    for task in changes.tasks:
        if task not in tasks:
            raise InputError(f"The suite has no {task}.", did_you_mean(task, tasks, f"It has: {', '.join(tasks)}."))
    needs = {need for cell in cells for need in cell.requires}
    installed = {need for need in needs - {"cuda", "cpu"} if _is_installed(need)}
    if has_gpu is None:
        has_gpu = bool(needs & {"cuda", "cpu"}) and _sees_gpu()
    planned: dict[str, SuiteCell] = {}
    lacking = {}
    for cell in cells:
        if cell.request.task in (changes.tasks or tasks):
            device = (changes.device or cell.request.device or ("cuda" if has_gpu else "cpu")).partition(":")[0]
            if missing := [need for need in cell.requires if need not in (*installed, device)]:
                lacking[cell.request.task] = missing[0]
            else:
                sizes: list[int | None] = [*changes.num_envs] or [cell.request.num_envs]
                changed = [_changed(cell, changes, size) for size in sizes]
                planned |= {cell_name(each): each for each in changed}
    for cell in planned.values():
        require_room(cell.request.num_envs, overrides=cell.request.overrides)
    running = {cell.request.task for cell in planned.values()}
    left_out = [f"{task} needs {need}" for task, need in lacking.items() if task not in running]
    if not planned:
        raise InputError(
            f"Nothing in the suite can run here: {'; '.join(left_out)}.",
            "Install a simulator; `stepgauge doctor` shows what is missing.",
        )
    return planned, left_out


def variant_labels(planned: dict[str, SuiteCell]) -> dict[str, str]:
    """Each cell's overrides, with any other choice that is not the same in all cells of its benchmark and task."""
    choices = {name: _choices(cell) for name, cell in planned.items()}
    seen: dict[tuple[str, str, str], set[str]] = {}
    for name, cell in planned.items():
        for key, value in choices[name].items():
            seen.setdefault((cell.benchmark, cell.request.task, key), set()).add(repr(value))
    labels = {}
    for name, cell in planned.items():
        varied = [f"{k}={v}" for k, v in choices[name].items() if len(seen[cell.benchmark, cell.request.task, k]) > 1]
        labels[name] = " ".join([*redact(cell.request.overrides), *varied])
    return labels


def _choices(cell: SuiteCell) -> dict[str, Any]:
    keys = ("device", "seed", "enable_cameras", "imports", "rl_library", "agent", "kit_args")
    request = {key: getattr(cell.request, key) for key in keys}
    return request | asdict(parse_options(cell.benchmark, cell.options))


def _changed(cell: SuiteCell, changes: SuiteChanges, num_envs: int | None) -> SuiteCell:
    old = cell.request
    request = replace(
        old,
        num_envs=num_envs,
        device=changes.device or old.device,
        seed=old.seed if changes.seed is None else changes.seed,
        imports=[*old.imports, *changes.imports],
        overrides=[*old.overrides, *changes.overrides],
        enable_cameras=old.enable_cameras or changes.enable_cameras,
    )
    return replace(
        cell,
        request=request,
        launches=changes.launches or cell.launches,
        timeout=changes.timeout or cell.timeout,
        backends=[changes.backends] if changes.backends else cell.backends,
    )


def _is_installed(need: str) -> bool:
    return (LEARNERS[need] if need in LEARNERS else get_simulator(need)).version() is not None


def _sees_gpu() -> bool:
    try:
        return bool(visible_gpus(open_driver().devices()))
    except GpuError:
        return False
