"""From what a user types to a run, here or on W&B, and from a run to its whole history."""

from __future__ import annotations

import operator
import os
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from stepgauge.base.errors import InputError
from stepgauge.base.files import StrPath, absolute_path
from stepgauge.runs import layout
from stepgauge.runs.attempts import continued
from stepgauge.runs.folder import Run, UnknownRun, open_run
from stepgauge.runs.logs import TagFilter
from stepgauge.runs.scalars import History, read_folder, read_log
from stepgauge.runs.wandb_api import RemoteRun, remote_run

Source = Run | RemoteRun | Path
"""A run's folder, a run on W&B, or one file."""


def open_source(text: StrPath, root: StrPath | None = None) -> Source:
    """What a path, a run's name or a W&B address stands for. Whatever is on this machine comes first."""
    typed = os.fspath(text)
    path = absolute_path(typed)
    if os.path.lexists(path) and not path.is_dir():
        return path
    if remote := remote_run(typed):
        return remote
    try:
        return open_run(typed, root)
    except UnknownRun:
        if remote := remote_run(typed, guess=True):
            return remote
        raise


def location(source: Source) -> str:
    """Text that tells this source from every other."""
    if isinstance(source, RemoteRun):
        return f"wandb:{source.address}"
    return str(source.path if isinstance(source, Run) else source)


def short_names(sources: list[Source]) -> list[str]:
    """Each source's name, with as many parent folders as it takes to tell them apart."""
    paths = [Path(location(source)).parts for source in sources]
    names = []
    for own in paths:
        others = [path for path in paths if path != own]
        depth = next((n for n in range(1, len(own)) if all(path[-n:] != own[-n:] for path in others)), len(own))
        names.append("/".join(own[-depth:]))
    return names


@dataclass(frozen=True)
class Parent:
    """What an rsl_rl run says that it resumed from. `run` is None if that folder is not beside it."""

    load_run: str
    load_checkpoint: str
    run: Run | None

    def to_json(self) -> dict[str, object]:
        return {"load_run": self.load_run, "load_checkpoint": self.load_checkpoint, "path": self.run and self.run.path}


def parent_of(run: Run) -> Parent | None:
    """rsl_rl resumes into a new folder, from the last sibling whose name matches the pattern `load_run`."""
    try:
        agent = run.agent_config() or {}
    except InputError:
        return None
    if agent.get("resume") is not True:
        return None
    asked = str(agent.get("load_run", ".*"))
    name = PurePosixPath(asked).name
    siblings = [path for path in layout.run_folders(run.path.parent, 1) if path not in (run.path, run.path.parent)]
    # The pattern is a regular expression from a file, so it is not run: only `.*` is understood.
    pattern = "*" if name == "-1" else re.sub(r"\.\*", "*", name) + "*"
    earlier = [path for path in siblings if path.name < run.name and fnmatchcase(path.name, pattern)]
    found = [path for path in siblings if path.name == name] or earlier[-1:]
    return Parent(asked, str(agent.get("load_checkpoint", "")), Run(found[0]) if found else None)


def read_history(source: Source, wanted: TagFilter | None = None, follow_resumes: bool = True) -> History:
    """A source's curves. Those of the folders that a run resumed from are put before its own."""
    if isinstance(source, RemoteRun):
        return History.of([source.history(wanted)])
    if isinstance(source, Path):
        return History.of([read_log(source, wanted)])
    history = read_folder(source.path, wanted)
    seen = [source]
    while follow_resumes and history.attempts and (parent := parent_of(seen[-1])) and parent.run not in seen:
        if parent.run is None or not _prepend(history, parent, parent.run, wanted):
            history.notes.append(f"{seen[-1].name} resumed from {parent.load_run}, whose curves are not included.")
            break
        seen.append(parent.run)
    return history


def _prepend(history: History, parent: Parent, run: Run, wanted: TagFilter | None) -> bool:
    """Put a folder's curves before each attempt that could have come from them."""
    try:
        earlier = read_folder(run.path, wanted)
    except InputError:
        return False
    is_named = run.name == PurePosixPath(parent.load_run).name
    before = list(history.attempts)
    for index, attempt in enumerate(before):
        if whole := continued(earlier.attempts, attempt):
            # A folder that only matches a pattern and ended before the resume is not the one: that was not copied.
            is_joined = whole.links[-len(attempt.links)].is_joined
            if is_named or is_joined or (run.iterations or 0) >= attempt.steps[0]:
                history.attempts[index] = whole
    if all(map(operator.is_, before, history.attempts)):
        return False
    history.warnings += earlier.warnings
    return True
