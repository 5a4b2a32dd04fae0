"""What a run folder holds, and what is wrong with it."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from stepgauge.analyze.checkpoints.policy_files import PolicyFile, examine
from stepgauge.analyze.health.verdict import RUNNING, UNKNOWN, Health, judge
from stepgauge.analyze.health.weights import negative_std
from stepgauge.base.errors import InputError
from stepgauge.base.jsontext import JsonRecord
from stepgauge.base.trees import lookup
from stepgauge.results.evaluation import find_evaluations
from stepgauge.runs import layout, tags
from stepgauge.runs.attempts import Attempt
from stepgauge.runs.folder import Run, read_config
from stepgauge.runs.scalars import History, NoLogs, read_folder
from stepgauge.runs.sources import Parent, parent_of, read_history

_TITLES = {"sb3": "Stable-Baselines3"}


@dataclass
class Inventory(JsonRecord):
    """A run's contents.

    Attributes:
        library: The learner, from the run's manifest, its tags or its files' names.
        iterations: How far it trained; `planned_iterations` is how far its config meant it to.
        health: How its training went. None for a single file that is no log.
        problems: What is damaged or wrong, with a training that failed.
        notes: What is unusual but harmless.
    """

    json_properties = ("checked", "unchecked")

    path: Path
    library: str | None = None
    task: str | None = None
    iterations: int | None = None
    planned_iterations: int | None = None
    resumed_from: Parent | None = None
    configs: list[Path] = field(default_factory=list)
    checkpoints: list[PolicyFile] = field(default_factory=list)
    exports: list[PolicyFile] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    evaluations: int = 0
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    health: Health | None = None

    @property
    def checked(self) -> list[str]:
        """What was looked at."""
        is_judged = self.health is not None and self.health.verdict not in (RUNNING, UNKNOWN)
        parts = {
            "the configs": bool(self.configs),
            "the checkpoints": any(file.status != "unchecked" for file in self.checkpoints),
            "the exports": any(file.status != "unchecked" for file in self.exports),
            "the log files": bool(self.attempts),
            "the training": is_judged,
        }
        return [name for name, is_checked in parts.items() if is_checked]

    @property
    def unchecked(self) -> list[str]:
        """What could not be checked, each with its reason where the notes do not give it."""
        gaps = list(self.health.unchecked) if self.health else []
        if any(file.status == "unchecked" for file in self.checkpoints):
            gaps.append("the checkpoints' weights")
        gaps += [f"the actions of {file.path.name}" for file in self.exports if file.status == "unchecked"]
        return gaps

    def add_policies(self, checkpoints: list[PolicyFile], exports: list[PolicyFile]) -> None:
        self.checkpoints, self.exports = checkpoints, exports
        for file in checkpoints + exports:
            self.notes += [note for note in file.notes if note not in self.notes]
            if file.problem:
                self.problems.append(file.problem)
        if sentence := negative_std(checkpoints):
            self.problems.append(sentence)
        self.library = self.library or next(
            (_TITLES.get(one.library, one.library) for one in checkpoints if one.library), None
        )

    def add_history(self, history: History) -> None:
        # The points are left behind, since a folder may hold hundreds of runs.
        self.attempts, self.tags = [attempt.without_points() for attempt in history.attempts], history.tags
        self.problems += history.warnings
        self.notes += history.notes
        for text, ends_sooner in (loss for attempt in history.attempts for loss in attempt.losses()):
            (self.problems if ends_sooner else self.notes).append(text)
        family = tags.family_of(history.tags)
        self.library = self.library or (family and family.library) or None

    def add_health(self, health: Health) -> None:
        self.health = health
        if health.has_failed:
            self.problems.append(health.summary)
        self.problems += health.problems
        self.notes += health.notes


def take_inventory(run: Run) -> Inventory:
    """Open everything in a run that can be opened without running it."""
    inventory = Inventory(run.path, task=run.task, iterations=run.iterations, resumed_from=parent_of(run))
    _add_configs(inventory, run)
    inventory.add_policies(*examine(run.checkpoints, run.exports))
    history = History()
    try:
        history = read_folder(run.path, tags.is_health)
        inventory.add_history(history)
    except NoLogs:
        pass
    except InputError as error:
        inventory.problems.append(str(error))
    if inventory.resumed_from and history.attempts:  # It is judged together with the training that it continues.
        history = read_history(run, tags.is_health)
    inventory.add_health(judge(run, history, inventory.checkpoints))
    inventory.library = inventory.library or _TITLES.get(run.library or "", run.library)
    evaluations, unreadable = find_evaluations(run.path)
    inventory.evaluations = len(evaluations)
    inventory.problems += unreadable.values()
    if partial := sorted(file.name for pattern in (".model*.pt.*", "model*.pt.*") for file in run.path.glob(pattern)):
        inventory.notes.append(f"These look like unfinished copies, and were left out: {', '.join(partial)}.")
    inventory.problems = list(dict.fromkeys(inventory.problems))  # A broken config is each checkpoint's problem too.
    return inventory


def _add_configs(inventory: Inventory, run: Run) -> None:
    files = [layout.config_file(run.path, name) for name in ("env", "agent")]
    files += [run.path / "config.yaml", run.path / "files" / "config.yaml"]
    inventory.configs = [file for file in files if file and (file.is_symlink() or file.is_file())]
    try:
        library = (run.manifest() or {}).get("library")
        inventory.library = library if isinstance(library, str) else None
    except InputError as error:
        inventory.problems.append(str(error))
    for file in inventory.configs:
        try:
            config = read_config(file)
        except InputError as error:
            inventory.problems.append(str(error))
            continue
        if isinstance(planned := lookup(config, "max_iterations", lookup(config, "params.config.max_epochs")), int):
            inventory.planned_iterations = planned
        if "num_steps_per_env" in config:
            inventory.library = inventory.library or "rsl_rl"
    if any(run.path.glob("params/*.pkl")):
        inventory.notes.append("The .pkl files in params/ are never opened, since that would run code.")
