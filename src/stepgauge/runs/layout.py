"""Which folders are runs, and which files belong to one. A file is opened only if its name does not tell."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from stepgauge.base.files import walk
from stepgauge.runs.libraries import library_of_content, saved_counters

CHECKPOINT = re.compile(r"model.*\.pt")
"""rsl_rl's checkpoints, as it names them and as people rename them."""
OTHER_CHECKPOINT = re.compile(
    r"[^.].*\.pth|(best_agent|agent_\d+)\.(pt|pickle)|(rl_|best_)?model.*\.zip|[^.].*_\d+_steps\.zip"
)
"""Those of rl_games, skrl and Stable-Baselines3."""
EVENT_FILE = re.compile(r"(?!\.).*tfevents.*(?<!\.profile-empty)(?<!\.stepgauge-eval)")
"""A training's event files. Those in which `rank --watch` logs its scores are neither a run nor a resume."""
WANDB_FILE = re.compile(r"[^.].*\.wandb")
EXPORT = re.compile(r"[^.].*\.onnx|policy.*\.(pt|jit)")
POLICY_SUFFIXES = (".pt", ".pth", ".onnx", ".jit", ".zip")

_ARCHIVE = re.compile(r"[^.].*\.zip")
_TORCH_FILE = re.compile(r"[^.].*\.pth?")
_MAX_OPENED = 32
"""How many of a folder's files are opened to see whether it is a run, since a data set may have thousands."""
_OTHER_SUFFIXES = (".pickle", ".pkl", ".yaml", ".yml", ".json", ".result", ".wandb", ".csv", ".txt", ".log")
_CONFIG = re.compile(r"(env|agent)\.(ya?ml|pkl)", re.IGNORECASE)
_ALWAYS_PARTS = ("params", "summaries", "nn", "exported")
_USUAL_PARTS = re.compile(
    r"checkpoints|models|files|wandb|tb|tensorboard|(PPO|SAC|TD3|A2C|DQN|DDPG|TQC|QRDQN|TRPO|ARS)_\d+"
)
_ITERATION = re.compile(r"(?:^model|^agent|_ep)[_-]?(\d{1,18})(?!\d)|[_-](\d{1,18})(?:_steps)?$")
_UNMISTAKABLE = re.compile(r"(best_agent|agent_\d+)\.pt|(rl_|best_)?model(_\d+_steps)?\.zip|last_.*_ep_\d+.*\.pth")
"""Checkpoints of the other libraries whose names alone make a folder a run."""


def checkpoint_iteration(path: str | os.PathLike[str]) -> int | None:
    """How far training had got at a checkpoint, as its library counts in its file names and its curves.

    That is iterations for rsl_rl and rl_games, steps of one env for skrl, and env steps for Stable-Baselines3. It is
    read from the name where that has it, since the `iter` inside most rsl_rl 1.x files is wrongly 0.
    """
    file = Path(path)
    if file.suffix in (".pth", ".zip") and not re.search(r"_ep_?\d|\d_steps$", file.stem):
        counters = saved_counters(file)  # rl_games' best file and Stable-Baselines3's last are named after the task.
        if (number := counters.get("epoch", counters.get("num_timesteps"))) is not None:
            return number
    match = None if file.suffix == ".onnx" and not file.name.startswith("model") else _ITERATION.search(file.stem)
    return int(match[1] or match[2]) if match and not file.name.startswith("policy") else None


def is_named_like_a_file(path: Path) -> bool:
    """By known endings only, since a run may be called `lr0.001`."""
    return path.suffix.lower() in (*POLICY_SUFFIXES, *_OTHER_SUFFIXES) or bool(EVENT_FILE.fullmatch(path.name))


def natural_key(path: Path) -> list[str]:
    """Sorts `model_900` before `model_1000`."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]


def files_in(folder: Path, pattern: re.Pattern[str]) -> list[Path]:
    """A folder's own files with matching names. A broken link counts, so that reading it can say what is wrong."""
    found = (Path(entry.path) for entry in _entries(folder) if pattern.fullmatch(entry.name) and not entry.is_dir())
    return sorted(found, key=natural_key)


def files_of(run: Path, pattern: re.Pattern[str]) -> list[Path]:
    """A run's files with matching names, from its folder and the subfolders that are part of it."""
    own = files_in(run, pattern)
    for child in _subfolders(run):
        if is_part(child) or run.name in ("exported", "wandb"):
            own += files_of(child, pattern)
    return list({os.path.realpath(file): file for file in reversed(own)}.values())[::-1]


def checkpoint_files(run: Path) -> list[Path]:
    """A run's checkpoints: those with their library's names, and those that people saved under a name of their own.

    A `.pt` file of another name counts only where there is no other, since it is usually a copy of one of them.
    """
    if files := files_of(run, CHECKPOINT):
        return files
    files = [*files_of(run, OTHER_CHECKPOINT), *filter(is_saved_under_own_name, files_of(run, _ARCHIVE))]
    return list(dict.fromkeys(files)) or list(filter(is_saved_under_own_name, files_of(run, _TORCH_FILE)))


def is_saved_under_own_name(file: Path) -> bool:
    """Whether a file's content shows it to be a checkpoint. A link such as `best.pt` belongs to its target's run."""
    return not file.is_symlink() and library_of_content(file) is not None


def zoo_config(run: Path) -> Path | None:
    """The hyperparameters of a run of RL Zoo, which keeps those of `<algorithm>/<env>_<N>` in `<env>/config.yml`."""
    match = re.fullmatch(r"(.+)_\d+(_[0-9a-f-]{36})?", run.name)
    if match and os.path.isfile(run / match[1] / "config.yml"):
        return run / match[1] / "config.yml"
    return None


def config_file(run: Path, name: str) -> Path | None:
    """The run's `env` or `agent` YAML file, also where only the contents of `params/` were copied."""
    pattern = re.compile(rf"{name}\.ya?ml", re.IGNORECASE)
    return next((file for folder in (run / "params", run) for file in files_in(folder, pattern)), None)


def leapp_description(export: Path) -> Path | None:
    """The YAML file that makes an export LEAPP's: both lie in a folder of the same name."""
    description = export.with_name(f"{export.parent.name}.yaml")
    is_leapp = export.stem == export.parent.name and os.path.isfile(description)
    return description if is_leapp and os.path.exists(export) else None


def is_part(folder: Path) -> bool:
    """Whether a folder, such as `summaries/`, belongs to the run above it."""
    if folder.is_symlink() and Path(os.path.realpath(folder)) in Path(os.path.realpath(folder.parent), "_").parents:
        return False  # A link back up the tree.
    if folder.name in _ALWAYS_PARTS:
        return not (folder / "params").is_dir()
    if leapp_description(folder / f"{folder.name}.onnx"):
        return _has_own_files(folder.parent)
    if folder.name == "policies":  # legged_gym's exported/policies
        return folder.parent.name == "exported"
    return bool(_USUAL_PARTS.fullmatch(folder.name)) and not _has_config(folder) and _has_own_files(folder.parent)


def owner(folder: Path) -> Path:
    """The run folder that `folder` is, or is a part of."""
    while is_part(folder):
        folder = folder.parent
    return folder


def is_run(folder: Path) -> bool:
    """Whether a folder holds configs, checkpoints or curves."""
    if _has_own_files(folder) or (folder / "files" / "config.yaml").is_file():
        return True
    if (
        files_in(folder / "summaries", EVENT_FILE)
        or files_in(folder / "nn", OTHER_CHECKPOINT)
        or files_in(folder / "exported", EXPORT)
    ):
        return True
    if not _holds_checkpoint(folder, _TORCH_FILE):
        return False
    # A checkpoint that lies above runs was copied out of one of them.
    return not any(run for child in _subfolders(folder) for run in run_folders(child, max_depth=3))


def run_folders(root: Path, max_depth: int = 32) -> Iterator[Path]:
    """The runs at or below `root`, in name order. A run that links also lead to is given once, by its own name."""
    found = []
    for folder, subfolders, _ in walk(root):
        if (folder == root or not is_part(folder)) and is_run(folder):
            found.append(folder)
        if len(folder.parts) - len(root.parts) >= max_depth:
            subfolders.clear()
        elif "wandb" in subfolders and is_part(folder / "wandb") and files_of(folder, CHECKPOINT):
            subfolders.remove("wandb")
    yield from sorted(found, key=natural_key)


def _has_config(folder: Path) -> bool:
    return bool(files_in(folder / "params", _CONFIG) or files_in(folder, _CONFIG))


def _has_own_files(folder: Path) -> bool:
    kinds = (CHECKPOINT, EVENT_FILE, WANDB_FILE)
    if _has_config(folder) or any(files_in(folder, kind) for kind in kinds):
        return True
    return folder.name != "nn" and bool(files_in(folder, _UNMISTAKABLE) or _holds_checkpoint(folder, _ARCHIVE))


def _holds_checkpoint(folder: Path, pattern: re.Pattern[str]) -> bool:
    return any(map(is_saved_under_own_name, files_in(folder, pattern)[:_MAX_OPENED]))


def _subfolders(folder: Path) -> list[Path]:
    return [folder / name for _, names, _ in islice(walk(folder), 1) for name in names]


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in entries if not _is_link_loop(entry)]
    except OSError:
        return []


def _is_link_loop(entry: os.DirEntry[str]) -> bool:
    try:
        entry.is_dir()
    except OSError:
        return True
    return False
