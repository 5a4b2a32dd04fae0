"""A controller's log, as an `.npz` or a CSV file in whatever way it was saved, with one row for each control step."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from stepgauge.base import units
from stepgauge.base.errors import InputError
from stepgauge.base.files import read_text
from stepgauge.deploy.bundle import Bundle, read_arrays
from stepgauge.deploy.findings import listed
from stepgauge.deploy.pipeline import EPISODE_START, Floats

MAX_BYTES = 256 * 2**20
_HEADER_WITHIN = 50
_ALIASES = {
    "obs": "observations",
    "observation": "observations",
    "action": "actions",
    "joint_target": "joint_targets",
    "joint_torque": "joint_torques",
    "commands": "command",
    "t": "time",
}
_SECONDS = {"": 1.0, "s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_UNIT = re.compile(r"\s*[(\[]\s*([^\d()\[\]][^()\[\]]*)[)\]]$")
_AS_NUMBER = str.maketrans({",": ".", "\u2212": "-", "\u200b": None, "\ufeff": None})


class _Names:
    """The columns that a bundle's logs can have, and the ways to spell one in a header."""

    def __init__(self, bundle: Bundle) -> None:
        manifest = bundle.manifest
        self.driven, self.joints = manifest.joint_names, manifest.robot.joint_names
        self.widths = {name: values.shape[1] for name, values in bundle.reference.items() if values.shape[1]}
        self.widths |= {"time": 1, EPISODE_START: 1}
        self.widths |= dict.fromkeys(("joint_torques", "stiffness", "damping") if self.driven else (), len(self.driven))
        self.labels: dict[str, Sequence[str]] = {
            **dict.fromkeys(("joint_targets", "joint_torques", "stiffness", "damping"), self.driven),
            **dict.fromkeys(("base_pos", "base_lin_vel", "base_ang_vel"), "xyz"),
            "joint_pos": self.joints,
            "joint_vel": self.joints,
            "base_quat": "wxyz",
            "actions": self.driven if len(self.driven) == manifest.num_actions else (),
        }
        self._spellings = {_plain(name): name for name in self.widths}
        self._spellings |= {alias: name for alias, name in _ALIASES.items() if name in self.widths}
        longest_first = "|".join(sorted(self._spellings, key=len, reverse=True))
        self._pattern = re.compile(rf"({longest_first})(?:_?(\d{{1,6}})|_(.+))?")

    def parse(self, title: str) -> tuple[str, int | str] | None:
        """A title's column, and its index, its label or, for the time, its unit. None if it is some other column."""
        unit = _UNIT.search(title := title.strip())
        for text in (title, title[: unit.start()]) if unit else (title,):
            if match := self._pattern.fullmatch(_plain(text)):
                name, label = self._spellings[match[1]], match[3] or ""
                if name == "time":
                    return (name, label) if label in _SECONDS and not match[2] and text == title else None
                if match[2] or not label:
                    return name, int(match[2]) if match[2] else ""
                if own := [one for one in self.labels.get(name, ()) if label in (_plain(one), _short(one))]:
                    return name, own[0]
        return None

    def spread(self, name: str, values: Floats) -> Floats:
        """The state of the driven joints alone, in action order, as that of all the joints."""
        if (
            name not in ("joint_pos", "joint_vel")
            or values.shape[1] != len(self.driven)
            or values.shape[1] == len(self.joints)
        ):
            return values
        whole = np.full((len(values), len(self.joints)), np.nan)
        whole[:, [self.joints.index(joint) for joint in self.driven]] = values
        return whole


def read_log(path: Path, bundle: Bundle, warnings: list[str]) -> dict[str, Floats]:
    """The (T, width) columns that the bundle knows, with the time in seconds. Other columns are passed over."""
    names = _Names(bundle)
    columns = _read_npz(path, names) if path.suffix.lower() == ".npz" else _read_csv(path, names, warnings)
    if not {"observations", "actions", "joint_targets"} & columns.keys():
        raise InputError(
            f"{path} has no column of observations, actions or joint_targets.",
            "Name the columns as reference.npz does. In a CSV file's header, number them: actions_0, actions_1, ...",
        )
    if not len(next(iter(columns.values()))):
        raise InputError(f"{path} has no rows.", "Record one row for each control step.")
    if "time" in columns and EPISODE_START not in columns:
        columns[EPISODE_START] = np.where(np.diff(columns["time"], axis=0, prepend=np.inf) < 0, np.nan, 0.0)
    return columns


def _read_npz(path: Path, names: _Names) -> dict[str, Floats]:
    columns: dict[str, Floats] = {}
    for title, array in read_arrays(path).items():
        if (parsed := names.parse(title)) is None or not array.ndim or (parsed[1] != "" and parsed[0] != "time"):
            continue
        name, width = parsed[0], names.widths[parsed[0]]
        if name in columns:
            raise InputError(f"{path} has two arrays that both stand for {name}.", "Keep one of the two.")
        is_setting = name in ("stiffness", "damping") and array.ndim == 1
        values = array.astype(float).reshape((1, -1) if is_setting else (len(array), int(np.prod(array.shape[1:]))))
        columns[name] = names.spread(name, values) * _SECONDS[str(parsed[1])]
        if columns[name].shape[1] != width:
            raise InputError(
                f"{path}: {title} has the shape {array.shape}, and the bundle's has {units.count(width, 'column')}.",
                "Save one robot's steps as rows, and check that the log is of this policy.",
            )
    settings = {name: columns.pop(name) for name in ("stiffness", "damping") if len(columns.get(name, ())) == 1}
    if len(lengths := {len(values): name for name, values in columns.items()}) > 1:
        counts = listed([f"{name} has {length}" for length, name in lengths.items()])
        raise InputError(f"{path}: the arrays differ in their rows, as {counts}.", "Record every column on every step.")
    return columns | {name: values.repeat(max(lengths, default=0), axis=0) for name, values in settings.items()}


def _read_csv(path: Path, names: _Names, warnings: list[str]) -> dict[str, Floats]:
    lines = read_text(path, MAX_BYTES).split("\n")
    if "\0" in lines[0]:
        raise InputError(f"{path} is not text.", "Give a CSV file, or a file of NumPy's whose name ends in .npz.")
    candidates = [
        (sum(names.parse(title) is not None for title in titles), -row, separator, titles)
        for row, line in enumerate(lines[:_HEADER_WITHIN])
        for separator in ",;\t| "
        if len(line) < 10**6 and (separator in line or separator == ",")
        for titles in _cells([line.lstrip("# ")], separator, path)
    ]
    known, row, separator, header = max(candidates, key=lambda one: (*one[:2], one[2] != " "), default=(0, 0, "", []))
    if not known:
        return {}
    places = _places(path, header, names)
    used = sorted({at for found in places.values() for at in found if at is not None})
    titled = 1 + max(at for at, title in enumerate(header) if title.strip())
    rows: list[list[float]] = []
    for number, cells in enumerate(_cells(lines[1 - row :], separator, path), start=2 - row):
        if not "".join(cells).strip() or cells == header:
            continue
        if re.match(r"#(\s|$)|```", cells[0]):  # Not a bare #, with which a spreadsheet's errors start.
            continue
        if not rows and not any(_number(cell) is not None for cell in cells):  # Units, or a rule under the header.
            continue
        if number == len(lines) and rows and (len(cells) < titled or not cells[used[-1]]):
            warnings.append(f"The last line of {path} is cut short, and was left out.")
        elif len(cells) < titled or any(cell.strip() for cell in cells[len(header) :]):
            raise InputError(
                f"{path}, line {number}: there are {len(cells)} cells under a header of {len(header)}.",
                "Give every row one cell for each column. With decimal commas, separate cells by semicolons.",
            )
        else:
            rows.append(_numbers(cells, used, header, f"{path}, line {number}"))
    table = np.full((len(rows), len(header) + 1), np.nan)
    table[:, used] = np.reshape(rows, (len(rows), len(used)))
    columns = {name: table[:, [-1 if at is None else at for at in found]] for name, found in places.items()}
    for name, unit in filter(None, map(names.parse, header)):
        columns[name] *= _SECONDS[str(unit)] if name == "time" else 1
    return {name: names.spread(name, values) for name, values in columns.items()}


def _cells(lines: Sequence[str], separator: str, path: Path) -> Iterator[list[str]]:
    try:
        yield from (
            map(str.split, lines) if separator == " " else csv.reader(lines, delimiter=separator, skipinitialspace=True)
        )
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file ({error}).", "Check that it is the right file.") from error


def _places(path: Path, header: Sequence[str], names: _Names) -> dict[str, list[int | None]]:
    """For each column of the trace, the cells that hold it. None stands for a joint that was not logged."""
    found: dict[str, dict[int | str, int]] = {}
    for at, title in enumerate(header):
        if parsed := names.parse(title):
            name, key = parsed[0], "" if parsed[0] == "time" else parsed[1]
            if (first := found.setdefault(name, {}).setdefault(key, at)) != at:
                raise InputError(
                    f"{path} is ambiguous: columns {first + 1} and {at + 1} are {header[first]!r} and {title!r}.",
                    "Remove or rename one of the two.",
                )
    places = {}
    for name, cells in found.items():
        width, is_state = names.widths[name], name in ("joint_pos", "joint_vel")
        if list(cells) == [""] and width == 1:
            keys: Sequence[int | str] = [""]
        elif all(isinstance(key, str) and key for key in cells):
            keys = list(names.labels[name])
        else:
            width = len(cells) if is_state and len(cells) == len(names.driven) else width
            keys = range(1, width + 1) if 0 not in cells and width in cells else range(width)
        optional = set(names.joints) - set(names.driven) if is_state else set()
        if missing := [f"{name}_{key}" for key in keys if key not in cells and key not in optional]:
            raise InputError(f"{path} has no column {listed(missing)}.", f"Log all {width} columns of {name}, or none.")
        if extra := [header[at] for key, at in cells.items() if key not in keys]:
            raise InputError(
                f"{path} has the column {extra[0]!r}, and the bundle's {name} has {units.count(width, 'column')}.",
                "Check that the log is of this policy, or rename that column.",
            )
        places[name] = [cells.get(key) for key in keys]
    return places


def _numbers(cells: Sequence[str], used: Sequence[int], header: Sequence[str], place: str) -> list[float]:
    numbers = [_number(cells[at]) for at in used]
    if None in numbers:
        at = used[numbers.index(None)]
        what = f"is {cells[at]!r:.60}, which is not a number" if cells[at].strip() else "is empty"
        raise InputError(f"{place}: {header[at].strip()} {what}.", "Correct the cell, or end the log above this line.")
    return [number for number in numbers if number is not None]


def _number(cell: str) -> float | None:
    try:
        return float(cell.translate(_AS_NUMBER))
    except ValueError:
        return {"true": 1.0, "false": 0.0}.get(cell.strip().lower())


def _plain(title: str) -> str:
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", title).lower()).strip("_")


def _short(joint: str) -> str:
    return _plain(joint).removesuffix("_joint")
