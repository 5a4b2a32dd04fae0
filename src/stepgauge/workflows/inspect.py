"""What a run folder, a folder of runs or a single file holds."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from stepgauge.analyze.checkpoints.inventory import Inventory, take_inventory
from stepgauge.analyze.checkpoints.policy_files import examine
from stepgauge.analyze.health.verdict import judge
from stepgauge.base.errors import InputError
from stepgauge.base.files import StrPath
from stepgauge.base.units import count
from stepgauge.protocols import SILENT, Listener
from stepgauge.runs import layout, tags
from stepgauge.runs.folder import Run, find_runs, open_run, read_config, run_of
from stepgauge.runs.sources import open_source, read_history
from stepgauge.sims.registry import import_modules


def inspect_path(path: StrPath, listener: Listener = SILENT, *, imports: Sequence[str] = ()) -> list[Inventory]:
    """An inventory of each run at or below a folder, of the run with that name, or of one file.

    Args:
        path: What to inspect.
        listener: Hears of the progress.
        imports: Modules that define a lab's own network classes.

    Raises:
        InputError: There is no run there, or the one file that was named cannot be read.
    """
    import_modules(imports)
    folder = Path(path).expanduser()
    runs = find_runs(folder) if path and folder.is_dir() else []
    if not runs:
        source = open_source(path)
        if isinstance(source, Path):
            return [_inspect_file(source)]
        runs = [source if isinstance(source, Run) else open_run(path)]
    inventories: list[Inventory] = []
    for run in runs:
        listener.progress(f"Inspecting {count(len(runs), 'run')}", len(inventories), len(runs))
        inventories.append(take_inventory(run))
    return inventories


def _inspect_file(file: Path) -> Inventory:
    run = run_of(file)
    inventory = Inventory(file, task=run.task)
    if layout.EVENT_FILE.fullmatch(file.name) or layout.WANDB_FILE.fullmatch(file.name):
        history = read_history(file, tags.is_health)
        inventory.add_history(history)
        inventory.add_health(judge(file, history))
        return inventory
    if file.suffix.lower() in (".yaml", ".yml"):
        read_config(file)
        inventory.configs = [file]
        return inventory
    (examined,), _ = examine([file], [])
    if examined.status == "unreadable":
        raise InputError(str(examined.problem))
    if examined.kind in ("onnx", "torchscript"):
        inventory.add_policies([], examine([other for other in run.checkpoints if other != file], [file])[1])
    else:
        inventory.add_policies([examined], [])
    return inventory
