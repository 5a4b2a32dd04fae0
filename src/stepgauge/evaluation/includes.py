"""The files that a config names, and those that a model or a list of files includes. Nothing is run or fetched."""

from __future__ import annotations

import glob
import importlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from stepgauge.base.errors import InputError
from stepgauge.base.files import read_text
from stepgauge.base.jsontext import read_json
from stepgauge.base.yamlfile import read_yaml
from stepgauge.evaluation.file_watcher import DATA_FILE

URL = re.compile(r"(?!file:|package:)[a-z][a-z0-9+]+://\S+")

_PATH_KEY = re.compile(r"path|dir|folder|root|file|data|motion", re.IGNORECASE)
_OTHER_KEY = re.compile(r"(.*[._])?(prim|spawn|logs?|out|output|save|cache|export|tmp|video)(_[^.]*)?", re.IGNORECASE)
"""Settings that name a place in the scene, or a place to write to."""
_LARGEST_LIST = 2**20
"""In bytes. A larger text is data, and no list of files."""


class UnknownIncludes(Exception):
    """It cannot be told what a file includes. The message is a sentence on why."""


def texts_in(tree: object, key: str = "") -> Iterator[tuple[str, str]]:
    """Each text in a config that may name an input, with the dotted key of its setting."""
    if isinstance(tree, Mapping):
        for name, item in tree.items():
            if isinstance(name, str) and DATA_FILE.fullmatch(name):  # Files with a weight each.
                yield key, name
            yield from texts_in(item, f"{key}.{name}".lstrip("."))
    elif isinstance(tree, (list, tuple)):
        for item in tree:
            yield from texts_in(item, key)
    elif isinstance(tree, (str, os.PathLike)) and tree and not _OTHER_KEY.fullmatch(key):
        yield key, os.fspath(tree)


def places_named(key: str, text: str, folders: Sequence[str]) -> list[str]:
    """The files, folders or URL that a setting names. A bare word counts only under a key such as `motion_dir`."""
    if URL.fullmatch(text):
        return [text]
    is_path = "/" in text or os.path.splitext(text)[1] or _PATH_KEY.search(key.rpartition(".")[2])
    if not is_path or "\0" in text or "\n" in text:
        return []
    paths = [os.path.join(folder, os.path.expanduser(text.removeprefix("file://"))) for folder in folders]
    if "*" in text and DATA_FILE.fullmatch(text):
        paths = [match for pattern in paths for match in sorted(glob.glob(pattern, recursive=True))]
    return [os.path.abspath(path) for path in paths if os.path.exists(path)]


def included_by(path: str) -> list[str]:
    """The paths and URLs that a file refers to. A path may lead nowhere.

    Raises:
        UnknownIncludes: The file cannot be read, or names something that cannot be found.
    """
    suffix, folder = os.path.splitext(path)[1].lower(), os.path.dirname(path)
    if suffix in (".xml", ".mjcf", ".urdf"):
        return included_by_model(Path(path).read_bytes(), folder, path)
    if suffix in (".usd", ".usda", ".usdc"):
        return [name if URL.fullmatch(name) else os.path.join(folder, name) for name in _usd_references(path)]
    if suffix in (".yaml", ".yml", ".json", ".txt") and os.path.getsize(path) <= _LARGEST_LIST:
        return _listed_files(path, suffix)
    return []


def included_by_model(text: bytes | str, folder: str, name: str) -> list[str]:
    """As `included_by`, for MJCF or URDF whose paths start from a folder."""
    model = _parsed(text, name)
    if model.tag == "robot":
        return _urdf_meshes(model, folder, name)
    return _mjcf_files(model, folder) if model.tag == "mujoco" else []


def _parsed(text: bytes | str, name: str) -> ElementTree.Element:
    """MuJoCo's parser allows more than XML does: dashes within a comment, and a prefix that was never declared."""
    source = text if isinstance(text, str) else text.decode("utf-8-sig", "replace")
    source = re.sub(r"<!--.*?-->|<\?xml.*?\?>", "", source, flags=re.DOTALL)
    try:
        return ElementTree.fromstring(re.sub(r"(</?\w+|\s\w+):(?=[\w-]+[\s=/>])", r"\1_", source))
    except ElementTree.ParseError as error:
        raise UnknownIncludes(f"{name} is not well-formed XML, so what it includes is not known.") from error


def _mjcf_files(model: ElementTree.Element, folder: str) -> list[str]:
    """MuJoCo looks from the main file's folder, within the compiler's folders, and then beside an included file."""
    parts, files = [(model, folder)], []
    for part, own_folder in parts:
        for include in part.iter("include"):
            for path in _existing(include.get("file", ""), [folder, own_folder]):
                if path not in files:
                    files.append(path)
                    parts.append((_parsed(Path(path).read_bytes(), path), os.path.dirname(path)))
    compilers = [compiler for part, _ in parts for compiler in part.iter("compiler")]
    within = ["", *(compiler.get(key, "") for compiler in compilers for key in ("assetdir", "meshdir", "texturedir"))]
    strips = any(compiler.get("strippath") == "true" for compiler in compilers)
    for part, own_folder in parts:
        folders = [os.path.join(start, inner) for start in (folder, own_folder) for inner in within]
        for element in part.iter():
            for key, name in element.attrib.items():
                if key.startswith("file") and element.tag != "include":
                    files += _existing(os.path.basename(name) if strips else name, folders)
    return files


def _urdf_meshes(model: ElementTree.Element, folder: str, source: str) -> list[str]:
    """A `package://` path is looked for around the file, and where ROS is told to look."""
    ancestors = [folder, *map(str, Path(folder).parents)]
    packages = [entry for entry in os.environ.get("ROS_PACKAGE_PATH", "").split(os.pathsep) if entry]
    mesh_folders = [os.path.join(folder, compiler.get("meshdir", "")) for compiler in model.iter("compiler")]
    files, only_seen = [], set(model.iterfind("link/visual//mesh"))
    for mesh in model.iter("mesh"):
        name = mesh.get("filename", "").removeprefix("file://")
        if URL.fullmatch(name):
            paths = [name]
        elif (within := name.removeprefix("package://")) != name:
            paths = _existing(within, ancestors + packages) or _existing(within.partition("/")[2], ancestors)
        else:
            paths = _existing(name, [folder, *mesh_folders])
        paths += _existing(os.path.basename(name), [folder, *mesh_folders])  # MuJoCo may strip the path.
        if not paths and mesh not in only_seen:
            raise UnknownIncludes(f"{source} includes {name}, which cannot be found.")
        files += paths
    return files


def _usd_references(path: str) -> list[str]:
    with open(path, "rb") as stream:
        if stream.read(5) == b"#usda":
            return [name.decode(errors="replace") for name in re.findall(rb"@([^@\n]+)@", stream.read())]
    try:
        groups = importlib.import_module("pxr.UsdUtils").ExtractExternalReferences(path)
    except (ImportError, RuntimeError) as error:
        raise UnknownIncludes(f"{path} cannot be read as USD here, so what it includes is not known.") from error
    return [name for group in groups for name in group]


def _listed_files(path: str, suffix: str) -> list[str]:
    """A list's paths may start from its own folder, from the working folder, or from a folder that it names."""
    tree: object = None
    with suppress(InputError):  # The task reads it in a way of its own, and what it then opens is noticed.
        if suffix == ".txt":
            tree = [line.strip() for line in read_text(path).splitlines()]
        else:
            tree = read_json(path) if suffix == ".json" else read_yaml(path)
    texts = [(key, text) for key, text in texts_in(tree) if not URL.fullmatch(text) or DATA_FILE.fullmatch(text)]
    folders = [os.path.dirname(path), os.getcwd()]
    folders += [place for key, text in texts for place in places_named(key, text, folders) if os.path.isdir(place)]
    return [place for key, text in texts for place in places_named(key, text, folders) if not os.path.isdir(place)]


def _existing(name: str, folders: Sequence[str]) -> list[str]:
    paths = dict.fromkeys(os.path.abspath(os.path.join(folder, name)) for folder in folders)
    return [path for path in paths if os.path.isfile(path)]
