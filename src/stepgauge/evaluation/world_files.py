"""The files that a task's world is made of, so that saved episodes are not reused once one of them has changed."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from stepgauge.base.files import file_sha256, walk
from stepgauge.evaluation.file_watcher import CODE_FILE, DATA_FILE, FileWatcher, Read, Stamp, stamp_of
from stepgauge.evaluation.includes import URL, UnknownIncludes, included_by, included_by_model, places_named, texts_in
from stepgauge.protocols import Env
from stepgauge.results.contract import fingerprint
from stepgauge.results.store import SUFFIX
from stepgauge.sims.managed.layers import stage_layers

_ABSENT = "absent"
"""Stands for the digest of a file that the task looked for in vain."""
_RELEASED_ASSET = re.compile(
    r"https?://(?:omniverse-content-production\.s3[.-]us-west-2\.amazonaws\.com"
    r"|simready-cn\.s3\.oss-cn-shanghai\.aliyuncs\.com)(/Assets/Isaac/\d+\.\d+/.*)"
)
"""NVIDIA publishes each release's assets under a root of its own, so there the path stands for the content."""
_MOST_FILES = 20_000


@dataclass(frozen=True)
class WorldFiles:
    """Some files of a world.

    Attributes:
        digests: Each file's SHA-256, by its absolute path.
        unknown: Sentences on why the world cannot be known. With any of them, no episode may be reused.
        fingerprint: Of the files' content and of what each is for, wherever they lie.
        named: The same for each text of the config that names files, by that text.
    """

    digests: Mapping[str, str]
    unknown: list[str]
    fingerprint: str
    named: Mapping[str, str]

    def without_paths(self, config: Any) -> Any:
        """The config with each file's content in place of its path, which is equal for a project that has moved."""
        if isinstance(config, Mapping):
            return {key: self.without_paths(item) for key, item in config.items()}
        if isinstance(config, (list, tuple)):
            return [self.without_paths(item) for item in config]
        return self.named.get(config, config) if isinstance(config, str) else config


def world_files(config: Mapping[str, Any], watcher: FileWatcher, env: Env) -> WorldFiles:
    """The files that a config names, those that its task has opened so far, and whatever they include.

    Args:
        config: The env's config, without its incidental settings.
        watcher: One that was on while the task was imported and loaded, and while the env was built.
        env: The env, built.
    """
    reads = {path: read for path, read in watcher.reads.items() if read.is_every_launch and read.stamp}
    files = _Files(watcher, reads)
    named, roles = {}, []
    opened_names = {os.path.basename(path) for path in watcher.reads}
    for key, text in texts_in(config):
        if places := places_named(key, text, [os.getcwd()]):
            named[text] = fingerprint([files.content(place) for place in places])
            roles.append([key, named[text]])
        elif DATA_FILE.fullmatch(text) and not os.path.isabs(text) and os.path.basename(text) not in opened_names:
            files.unknown.append(f"The setting {key} names {text}, and it is not known where that lies.")
    # Names only give the order, so that two files which trade their content make another world.
    unnamed = sorted([*reads, *stage_layers(env)], key=lambda path: (os.path.basename(path), path))
    opened = [files.content(path) for path in unnamed if not files.has(path)]
    models = [files.model_text(text, folder) for text, folder in watcher.model_texts]
    content = [sorted(roles), opened, sorted({fingerprint(model) for model in models if model})]
    return WorldFiles(files.digests, files.unknown, fingerprint(content), named)


def opened_besides(world: WorldFiles, watcher: FileWatcher) -> WorldFiles:
    """The files that the task has opened and `world` lacks: caches, and whatever it first read during a rollout.

    Another launch cannot know these before it plays, so their `digests` are saved with the episodes for `unchanged`.
    """
    reads = watcher.reads
    files = _Files(watcher, reads)
    content = [files.content(path) for path in sorted(reads) if path not in world.digests]
    for text, folder in watcher.model_texts:
        files.model_text(text, folder)
    digests = {path: digest for path, digest in files.digests.items() if path not in world.digests}
    return WorldFiles(digests, files.unknown, fingerprint(content), {})


def unchanged(digests: Mapping[str, str] | None) -> bool:
    """Whether each of these files still has the content that it had. None stands for files that are not known."""
    try:
        return digests is not None and all(_digest(path) == digest for path, digest in digests.items())
    except OSError:
        return False


class _Files:
    """Follows files to what they include, and keeps their digests."""

    def __init__(self, watcher: FileWatcher, reads: Mapping[str, Read]) -> None:
        self.digests: dict[str, str] = {}
        self.unknown = watcher.unseen
        self._written = watcher.written
        self._contents: dict[str, str] = {}
        for path, read in reads.items():
            if stamp_of(path) != read.stamp:
                self.unknown.append(f"{path} has changed since the task read it.")

    def has(self, place: str) -> bool:
        return place in self._contents

    def content(self, place: str) -> str:
        """A hash of a file, a folder or a URL, with all that it includes."""
        place = place if URL.fullmatch(place) else os.path.abspath(place)
        if place not in self._contents:
            self._contents[place] = ""  # For a file that includes itself.
            self._contents[place] = fingerprint(self._or_unknown(lambda: self._parts(place)))
        return self._contents[place]

    def model_text(self, text: str, folder: str) -> list[str]:
        """What some MJCF includes. The text itself came from code, or from a file that was noticed."""
        name = "A model that the task gives MuJoCo as text"
        return self._or_unknown(lambda: list(map(self.content, included_by_model(text, folder, name))))

    def _or_unknown(self, parts: Callable[[], list[str]]) -> list[str]:
        try:
            return parts()
        except UnknownIncludes as reason:
            self.unknown.append(str(reason))
        except OSError as error:
            self.unknown.append(f"{error.filename} cannot be read: {error.strerror}.")
        return []

    def _parts(self, place: str) -> list[str]:
        if released := _RELEASED_ASSET.fullmatch(place):
            return [released[1]]
        if URL.fullmatch(place):
            raise UnknownIncludes(f"{place} lies on a server, where it may change.")
        if os.path.isdir(place):
            return [f"{os.path.relpath(path, place)} {self.content(path)}" for path in self._files_below(place)]
        self.digests[place] = _digest(place)
        if self.digests[place] == _ABSENT:
            return [_ABSENT]
        return [self.digests[place], *self._or_unknown(lambda: list(map(self.content, included_by(place))))]

    def _files_below(self, folder: str) -> list[str]:
        """Without code, results and what the task wrote, which come and go while the world stays the same."""
        if os.path.commonpath([folder, os.getcwd()]) == folder:
            raise UnknownIncludes(f"The config names {folder}, which holds the whole working folder.")
        below = (os.path.join(parent, name) for parent, _, names in walk(folder) for name in names)
        paths = list(islice(below, _MOST_FILES + 1))
        if len(paths) > _MOST_FILES:
            raise UnknownIncludes(f"{folder} holds more than {_MOST_FILES:,} files, which is too many to check.")
        return [
            path for path in paths if not (path in self._written or path.endswith(SUFFIX) or CODE_FILE.fullmatch(path))
        ]


_digests: dict[tuple[str, Stamp], str] = {}


def _digest(path: str) -> str:
    """Each version of a file is read once, since this is asked again for every rollout."""
    if not os.path.isfile(path):
        return _ABSENT
    key = path, stamp_of(path)
    if key not in _digests:
        _digests[key] = file_sha256(path)
    return _digests[key]
