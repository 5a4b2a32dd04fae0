"""Opening a profile, told apart by its first bytes."""

from __future__ import annotations

import tempfile
from pathlib import Path

from stepgauge.base.errors import InputError, did_you_mean
from stepgauge.base.files import StrPath, refuse_placeholder
from stepgauge.trace import nsys
from stepgauge.trace.profile import Profile
from stepgauge.trace.readers.chrome import read_chrome
from stepgauge.trace.readers.sqlite import read_export

SUFFIXES = (".json.gz", ".sqlite", ".nsys-rep", ".json")


def read_profile(path: StrPath) -> Profile:
    """Read one of our traces, an Nsight Systems report or export, or a PyTorch trace. The suffix may be left off."""
    file = _find(Path(path).expanduser())
    try:
        with file.open("rb") as stream:
            head = stream.read(64)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.", "Check the path.") from error
    refuse_placeholder(file, head)
    if not head:
        raise InputError(f"{file} is empty.", "If it was being copied, copy it again.")
    if head.startswith(b"SQLite format 3"):
        profile = read_export(file)
        if file.suffix == ".sqlite" and (report := file.with_suffix(".nsys-rep")).is_file() and not has_export(report):
            profile.warnings.insert(0, f"{file} is older than {report}, so it may be of an earlier recording.")
    elif file.suffix in (".nsys-rep", ".qdrep"):
        profile = _read_report(file)
    else:
        profile = read_chrome(file, compressed=head.startswith(b"\x1f\x8b"))
    if not profile.complete:
        profile.warnings.insert(0, f"{file} is cut off or damaged. The figures cover the part that could be read.")
    return profile


def has_export(report: Path) -> bool:
    """Whether the `.sqlite` beside an Nsight Systems report is new enough to be of that report."""
    export = report.with_suffix(".sqlite")
    return export.is_file() and export.stat().st_mtime >= report.stat().st_mtime


def _find(path: Path) -> Path:
    if path.is_file():
        return path
    found = [file for suffix in SUFFIXES if (file := Path(f"{path}{suffix}")).is_file()]
    report, export = Path(f"{path}.nsys-rep"), Path(f"{path}.sqlite")
    if report in found and export in found:  # They are one profile.
        found.remove(report if has_export(report) else export)
    if len(found) == 1:
        return found[0]
    if found:
        raise InputError(f"{path} could mean {' or '.join(map(str, found))}.", "Give the whole name.")
    if path.is_dir():
        raise InputError(f"{path} is a folder.", "Name a profile inside it.")
    beside = [str(file) for file in path.parent.glob("*") if file.name.endswith(SUFFIXES)]
    raise InputError(f"There is no profile {path}.", did_you_mean(str(path), beside, "Check the path."))


def _read_report(report: Path) -> Profile:
    """Only Nsight Systems can read its reports, so use the export beside this one, or have one made."""
    export = report.with_suffix(".sqlite")
    if has_export(report):
        profile = read_export(export)
    else:
        with tempfile.TemporaryDirectory(prefix="stepgauge-export-") as scratch:
            profile = read_export(nsys.export(report, Path(scratch, export.name)))
    profile.path = report
    return profile
