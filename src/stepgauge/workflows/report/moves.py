"""Saved results with the paths that their checkpoints have now, after runs were moved or copied off a cluster."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from stepgauge.base.files import absolute_path, file_sha256
from stepgauge.results.evaluation import CheckpointInfo, Evaluation
from stepgauge.results.ranking import Asked, Ranking
from stepgauge.results.result import Result
from stepgauge.results.robustness import Robustness
from stepgauge.runs import layout
from stepgauge.runs.folder import Run, run_of
from stepgauge.runs.origin import origins


def current_ranking(result: Result, runs: Sequence[Run]) -> Ranking:
    """A saved ranking, with its paths as they are today."""
    saved = Ranking.from_result(result)
    files = {one.checkpoint: one.file_hash for one in saved.candidates}
    moves = _moves(files, result.path, runs)
    if saved.comparison and saved.comparison.comparator not in files:  # A baseline from another run.
        moves = _moves({saved.comparison.comparator: ""}, None, runs) | moves
    ranking = Ranking.from_result(replace(result, data=_moved(result.data, moves))) if moves else saved
    return replace(ranking, asked=_asked_now(ranking.asked, ranking)) if ranking.asked else ranking


def current_sweep(result: Result, runs: Sequence[Run]) -> Robustness:
    """The same for a robustness sweep."""
    saved = Robustness.from_result(result)
    moves = _moves({one.subject.checkpoint: one.subject.file_hash for one in saved.checkpoints}, result.path, runs)
    sweep = Robustness.from_result(replace(result, data=_moved(result.data, moves))) if moves else saved
    return replace(sweep, saved_as=result.path)


def current_evaluation(saved: Evaluation, runs: Sequence[Run]) -> Evaluation:
    """The same for an evaluation."""
    subject = saved.subject
    moves = _moves({subject.checkpoint: subject.file_hash}, saved.path, runs)
    return replace(saved, subject=replace(subject, checkpoint=_moved(subject.checkpoint, moves)))


def file_warnings(subject: CheckpointInfo) -> list[str]:
    """Whether the file that was scored is gone, or holds something else now."""
    file = Path(subject.checkpoint)
    if not file.is_file():
        return [f"{file} is missing."]
    return [f"{file} has changed since it was scored."] * (not _is_same(file, subject.file_hash))


def _moves(files: Mapping[str, str], saved_at: Path | None, runs: Sequence[Run]) -> dict[str, str]:
    """The new path of each folder that has moved, given the old paths of checkpoints with their hashes."""
    by_folder: dict[Path, dict[str, str]] = {}
    for path, digest in files.items():
        by_folder.setdefault(Path(path).parent, {})[Path(path).name] = digest
    homes, moves = origins(files, saved_at, runs), {}
    for old, hashes in by_folder.items():
        first = old / next(iter(hashes))
        home = homes.get(str(first))
        if home is None or home not in runs:
            new = next((one for one in _places_near(saved_at, old) if one == old or _holds(one, hashes)), old)
        elif home == run_of(first):
            continue
        else:  # skrl and rl_games keep their checkpoints in a subfolder of the run.
            inner = home.path / old.name
            new = inner if inner.is_dir() and layout.is_part(inner) else home.path
        if new != old:
            moves[str(old)] = str(new)
            if layout.is_part(new):
                moves[str(old.parent)] = str(new.parent)
    return moves


def _places_near(saved_at: Path | None, old: Path) -> Iterator[Path]:
    """Where a folder is if it moved together with a result: some end of its old path, under a folder around that."""
    for around in absolute_path(saved_at).parents if saved_at else ():
        yield from (around.joinpath(*old.parts[start:]) for start in range(1, len(old.parts) + 1))


def _holds(folder: Path, hashes: Mapping[str, str]) -> bool:
    """Judged by the latest checkpoint that it has, since runs from one seed may begin with the very same file."""
    with suppress(OSError):
        if present := [folder / name for name in hashes if (folder / name).is_file()]:
            latest = max(present, key=layout.natural_key)
            return _is_same(latest, hashes[latest.name])
    return False


def _is_same(file: Path, digest: str) -> bool:
    return not digest or file_sha256(file) == digest


def _moved(value: Any, moves: Mapping[str, str]) -> Any:
    """Plain data in which every path at or below a moved folder is the new one."""
    if isinstance(value, dict):
        return {_moved(key, moves): _moved(item, moves) for key, item in value.items()}
    if isinstance(value, list):
        return [_moved(item, moves) for item in value]
    if isinstance(value, str) and os.path.isabs(value):
        for folder in (Path(value), *Path(value).parents):
            if str(folder) in moves:
                return moves[str(folder)] + value[len(str(folder)) :]
    return value


def _asked_now(asked: Asked, ranking: Ranking) -> Asked:
    """The folders that were ranked may have lain above the runs, and so may mean nothing where those are now."""
    if asked.output_path and ranking.path:
        asked = replace(asked, output_path=str(ranking.path.parent))
    files, given = [Path(row.checkpoint) for row in ranking.candidates], list(map(absolute_path, asked.paths))
    if all(any(file.is_relative_to(path) for file in files) for path in given):
        return asked
    were_files = any(path.name == file.name for path in given for file in files)
    paths = dict.fromkeys(files if were_files else (run_of(file).path for file in files))
    return replace(asked, paths=list(map(str, paths)))
