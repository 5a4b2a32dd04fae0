"""Writing files so that no reader sees half of one, reading text as people save it, and walking folders."""

from __future__ import annotations

import codecs
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from stepgauge.base.errors import InputError

StrPath = str | os.PathLike[str]

_LFS_POINTER = b"version https://git-lfs"
_NEVER_SEARCHED = ("__pycache__", "node_modules", "site-packages")


def absolute_path(path: StrPath) -> Path:
    """A path as the user typed it, with `~` and `..` worked out. Links are not followed."""
    return Path(os.path.abspath(os.path.expanduser(path)))


def writable_folder(path: StrPath, fix: str = "Choose a folder that you can write to.") -> Path:
    """Create a folder and prove that it takes a file, before any long work depends on it."""
    folder = Path(path).expanduser()
    probe = folder / f".probe-{unique_token()}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        probe.touch()
        probe.unlink()
    except OSError as error:
        reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"Cannot write into {folder}: {reason}.", fix) from error
    return folder


@contextmanager
def atomic_open(path: StrPath) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` only once it is whole and on disk."""
    target = Path(path)
    draft = target.with_name(f".{unique_token()}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with open(draft, "xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise InputError(
            f"Cannot write {target}: {error.strerror or error}.",
            "Free some space, or choose a folder that you can write to.",
        ) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def write_text(path: StrPath, text: str) -> Path:
    """Write UTF-8 text atomically."""
    with atomic_open(path) as stream:
        stream.write(text.encode("utf-8", "backslashreplace"))
    return Path(path)


def refuse_placeholder(path: StrPath, head: bytes) -> None:
    """Refuse a file whose first bytes show that it only stands in for the real one."""
    if head.startswith(_LFS_POINTER):
        raise InputError(f"{path} is a Git LFS pointer, not the file itself.", "Fetch it with `git lfs pull`.")


def encoding_of(head: bytes) -> str:
    """The codec that a text file's first bytes call for. It drops a byte order mark, and writes one back."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return "utf-8-sig" if head.startswith(codecs.BOM_UTF8) else "utf-8"


def read_text(path: StrPath, max_bytes: int = 64 * 2**20) -> str:
    """Read a text file saved by any editor: UTF-8 or UTF-16, with any BOM or line ending."""
    try:
        with open(path, "rb") as stream:
            raw = stream.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
    if len(raw) > max_bytes:
        raise InputError(f"{path} is over the limit of {max_bytes / 2**20:g} MiB.", "Check that it is the right file.")
    refuse_placeholder(path, raw)
    try:
        text = raw.decode(encoding_of(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text.", "Save the file as UTF-8.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def walk(
    root: StrPath, on_error: Callable[[OSError], object] | None = None, hidden: bool = False
) -> Iterator[tuple[Path, list[str], list[str]]]:
    """As `os.walk`, in name order: each folder with its subfolders, which the caller may prune, and its files.

    Links are followed, and a folder that several paths lead to is given once, by its own name where that is beside the
    link. Folders of installed packages are left out, and so is whatever starts with a dot unless `hidden` is set.
    """
    visited = set()
    for folder, subfolders, names in os.walk(root, onerror=on_error, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        wanted = (name for name in subfolders if (hidden or name[0] != ".") and name not in _NEVER_SEARCHED)
        subfolders[:] = sorted(wanted, key=lambda name: (os.path.islink(os.path.join(folder, name)), name))
        yield Path(folder), subfolders, sorted(name for name in names if hidden or name[0] != ".")


def files_below(root: StrPath, suffix: str = "", hidden: bool = False) -> list[Path]:
    """The regular files that `walk` finds whose names end with `suffix`. Broken links and pipes are left out."""
    paths = (folder / name for folder, _, names in walk(root, hidden=hidden) for name in names if name.endswith(suffix))
    return [path for path in paths if os.path.isfile(path)]


def file_sha256(path: StrPath) -> str:
    """The SHA-256 of a file's bytes, in hex."""
    import hashlib

    digest = hashlib.sha256()
    with open(path, "rb") as stream:
        while block := stream.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def safe_name(text: str, limit: int = 80) -> str:
    """Turn any text into one harmless part of a file name."""
    name = re.sub(r"[^\w.+-]+", "_", text).lstrip(".-")
    return name.encode()[:limit].decode(errors="ignore") or "_"


def timestamp() -> str:
    """The local time, as Isaac Lab writes it in the names of run folders."""
    return time.strftime("%Y-%m-%d_%H-%M-%S")


def unique_token() -> str:
    """Eight hex digits that no seed makes repeat."""
    return os.urandom(4).hex()


def new_folder(parent: StrPath, suffix: str = "") -> Path:
    """Create `<parent>/<timestamp><suffix>`, never one that another process has taken."""
    root = writable_folder(parent)
    stamp = timestamp()
    attempt = 1
    while True:
        folder = root / f"{stamp}{'' if attempt == 1 else f'-{attempt}'}{suffix}"
        with suppress(FileExistsError):
            folder.mkdir()
            return folder
        attempt += 1
