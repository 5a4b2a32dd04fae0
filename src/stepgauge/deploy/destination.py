"""Putting a new bundle in place whole or not at all, and keeping whatever else is in its folder."""

from __future__ import annotations

import ctypes
import filecmp
import itertools
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stepgauge.base.errors import InputError
from stepgauge.base.files import file_sha256, files_below, unique_token, writable_folder, write_text
from stepgauge.deploy.layout import ALWAYS_WRITTEN, CHECKSUMS, MANIFEST, is_bundle, set_aside
from stepgauge.deploy.manifest import read_manifest

_CURRENT_FOLDER, _EXCHANGE = -100, 2
"""Linux's AT_FDCWD and RENAME_EXCHANGE."""
_TEXT = (".md", ".yaml", ".xml")


@contextmanager
def staged_bundle(folder: Path, force: bool, notes: list[str]) -> Iterator[Path]:
    """A scratch folder that becomes `folder` if the block raises nothing.

    An old bundle is not touched until the new one is complete, and holds every file that was added to the old.
    A file that was edited is kept under another name, which is added to `notes`.
    """
    target = folder.resolve()
    if set_aside(target).is_dir() and not target.exists():
        set_aside(target).rename(target)
    _check_destination(folder, force)
    scratch = writable_folder(target.with_name(f".{unique_token()}.tmp"))
    try:
        yield scratch
        _check_destination(folder, force)
        _write_checksums(scratch)
        if is_bundle(target):
            _add_other_files(target, scratch)
            notes += _keep_edited_files(target, scratch)
            _swap(scratch, target)
        else:
            scratch.replace(target)
    except OSError as error:
        raise InputError(
            f"Cannot write {folder}: {error.strerror or error}.", "Free some space, or choose another -o."
        ) from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _check_destination(folder: Path, force: bool) -> None:
    """Refuse a place that a new bundle may not take."""
    if is_bundle(folder):
        if not force:
            raise InputError(f"{folder} already holds a bundle.", "Add --force to replace it, or choose another -o.")
    elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists, and is not a bundle.", "Give -o a new or empty folder.")


def _exported_files(bundle: Path) -> set[Path]:
    """The files that an export is known to have written. Format 1 and a damaged manifest do not list them all."""
    names = [*ALWAYS_WRITTEN, CHECKSUMS]
    with suppress(InputError):
        manifest = read_manifest(bundle / MANIFEST)
        names += manifest.files
        if manifest.model:
            names.append(manifest.model["file"])
    return {bundle / name for name in names}


def _add_other_files(old: Path, new: Path) -> None:
    """Give a new bundle all that is in an old one's folder and that no export wrote."""
    exported = _exported_files(old)

    def left_out(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if not is_wanted(Path(folder, name))]

    def is_wanted(path: Path) -> bool:
        is_folder, taken = path.is_dir() and not path.is_symlink(), new / path.relative_to(old)
        if is_folder:  # One that holds only the old export's files goes with them.
            if taken.is_file():
                raise _in_the_way(path)
            return not any(path.iterdir()) or any(map(is_wanted, path.iterdir()))
        if path in exported or (taken.is_file() and path.is_file() and filecmp.cmp(path, taken, shallow=False)):
            return False
        if taken.exists():
            raise _in_the_way(path)
        return True

    shutil.copytree(old, new, symlinks=True, ignore=left_out, copy_function=_link_or_copy, dirs_exist_ok=True)


def _write_checksums(bundle: Path) -> None:
    """In the form of `sha256sum`."""
    names = sorted(file.relative_to(bundle).as_posix() for file in files_below(bundle, hidden=True))
    write_text(bundle / CHECKSUMS, "".join(f"{file_sha256(bundle / name)}  {name}\n" for name in names))


def _keep_edited_files(old: Path, new: Path) -> list[str]:
    """Give a new bundle each exported file that was changed since, under a free name. Returns a note on each.

    Without checksums, any text file may have been edited.
    """
    record, notes = old / CHECKSUMS, []
    lines = record.read_text(encoding="utf-8", errors="replace").splitlines() if record.is_file() else []
    hashes = {name: digest for digest, _, name in (line.partition("  ") for line in lines)}
    for file in sorted(_exported_files(old) & set(files_below(old, hidden=True)) - {record}):
        name = file.relative_to(old)
        written = hashes.get(name.as_posix())
        if written == file_sha256(file) or (not hashes and file.suffix not in _TEXT):
            continue
        if (new / name).is_file() and filecmp.cmp(file, new / name, shallow=False):
            continue
        marks = ("old" if number == 1 else f"old-{number}" for number in itertools.count(1))
        names = (name.with_name(f"{name.stem}.{mark}{name.suffix}") for mark in marks)
        kept = next(free for free in names if not os.path.lexists(new / free))
        (new / kept).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(file, new / kept)
        how = "was" if written else "may have been"
        notes.append(f"The old {name} {how} edited, so it is kept as {kept}. Copy over what you still need.")
    return notes


def _in_the_way(path: Path) -> InputError:
    return InputError(
        f"The new bundle needs the name {path}, and the old export is not known to have written that.",
        "Move it or rename it, and export again. The old bundle is as it was.",
    )


def _link_or_copy(source: str, copy: str) -> None:
    """A link takes no time or space, and a program that has the file open goes on writing to the one that is kept."""
    try:
        os.link(source, copy)
    except OSError:
        shutil.copy2(source, copy)


def _swap(new: Path, target: Path) -> None:
    """Put `new` at `target`, and leave the old folder at `new`."""
    if _exchange(new, target):
        return
    aside = set_aside(target)
    shutil.rmtree(aside, ignore_errors=True)
    target.rename(aside)
    try:
        new.rename(target)
    except BaseException:
        aside.rename(target)
        raise
    aside.rename(new)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step. False if the system or the file system cannot, as NFS cannot."""
    try:
        rename = ctypes.CDLL(None).renameat2
    except (AttributeError, OSError, TypeError):
        return False
    return not rename(_CURRENT_FOLDER, os.fsencode(first), _CURRENT_FOLDER, os.fsencode(second), _EXCHANGE)
