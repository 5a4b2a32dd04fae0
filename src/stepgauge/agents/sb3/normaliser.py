"""The observation normaliser of a Stable-Baselines3 model, which people save beside it in many forms."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from stepgauge.agents.checkpoint import COPY_AGAIN
from stepgauge.agents.sb3.last_observations import by_key, examine
from stepgauge.agents.weights import listed, row
from stepgauge.base.errors import InputError
from stepgauge.base.files import absolute_path, refuse_placeholder
from stepgauge.base.pickles import Unopened, read_pickle
from stepgauge.runs import layout
from stepgauge.runs.folder import Run, checkpoint_iteration, read_config

_EPSILON, _CLIP = 1e-8, 10.0  # The defaults of VecNormalize.
_PICKLE = re.compile(r"(?!\.|.*replay_buffer).*\.(pkl|pickle)|(?!\.)[^.]*(norm|rms|stats)[^.]*", re.IGNORECASE)
_NAMED_AS_ONE = re.compile(r".*(vec_?norm|obs_rms).*\.pkl", re.IGNORECASE)
_SHARED_NAMES = ("model_vecnormalize.pkl", "vecnormalize.pkl", "vec_normalize.pkl")
_AT_STEP = re.compile(r"_(\d+)_steps$")
_MAX_BYTES = 64 * 2**20
_SAME_TIME = 0.02
"""By what share a normaliser's count may pass the model's steps, since it counts the observations of resets too."""


@dataclass(frozen=True)
class Normaliser:
    """What is done to a model's observations.

    Attributes:
        tensors: Those of `prepare`, for each key of the observations, or under "" if they are one array.
        notes: What the user should know about where they came from.
    """

    tensors: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Statistics:
    """A saved `VecNormalize`, or the `obs_rms` of one or of Gymnasium's `NormalizeObservation`.

    Attributes:
        moments: The mean and the variance for each key. Empty if only rewards were normalised.
        count: How many observations they are of, or 0 if the file does not say.
        clip: None if the file does not say.
        last_raw: The last observations that the wrapper was given, by key.
        is_wrapper: Whether it is a whole `VecNormalize`.
    """

    file: Path
    moments: dict[str, tuple[NDArray[Any], NDArray[Any]]]
    count: float
    epsilon: float = _EPSILON
    clip: float | None = None
    last_raw: dict[str, NDArray[Any]] = field(default_factory=dict)
    is_wrapper: bool = False

    def fits(self, space: Unopened) -> bool:
        """Whether these can be the statistics of an observation space."""
        parts = space.attribute("spaces") or {"": space}
        return all(
            key in parts and np.size(parts[key].attribute("low")) == mean.size
            for key, (mean, _) in self.moments.items()
        )

    def distance(self, raw: Mapping[str, NDArray[Any]], seen: Mapping[str, NDArray[Any]]) -> float:
        """The largest difference between `raw`, once normalised, and `seen`. Infinite if they cannot be compared."""
        gaps = []
        for key, (mean, variance) in self.moments.items():
            if key not in raw or key not in seen or raw[key].shape != seen[key].shape:
                return np.inf
            normalised = (raw[key] - mean) / np.sqrt(variance + self.epsilon)
            gaps.append(np.abs(normalised.clip(-(self.clip or _CLIP), self.clip or _CLIP) - seen[key]).max())
        return float(max(gaps, default=np.inf))

    def was_saved_with(self, data: Mapping[str, Any]) -> bool:
        """Whether its last observation, once normalised, is the last that the model saw."""
        return self.distance(self.last_raw, by_key(data.get("_last_obs"))) < 1e-5


def find_normaliser(path: Path, data: Mapping[str, Any], run: Run) -> Normaliser:
    """The normaliser that the model in the archive at `path`, whose settings are `data`, was trained behind.

    Raises:
        InputError: It had one, or may have, and its statistics are missing or damaged.
    """
    finding, stated = examine(path, data), stated_in_config(run)
    was_raw = finding.normalised is False
    try:
        statistics = _choose(absolute_path(path), data, run)
    except InputError:
        if was_raw and finding.is_proof:
            return Normaliser()
        raise
    if statistics is None:
        if finding.is_proof:
            normalised = finding.normalised
        elif stated is not None:
            normalised = stated
        else:
            normalised = finding.normalised or bool(finding.reason)
        if normalised:
            raise _missing(
                path, finding.reason or "its run's config says so", is_sure=bool(finding.normalised or stated)
            )
        return Normaliser()
    # Statistics without their wrapper may be of the user's own, which leaves no trace in the archive.
    if was_raw and statistics.is_wrapper and statistics.moments and (finding.is_proof or _is_foreign(statistics, data)):
        return Normaliser(notes=[f"{path.name} saw raw observations, so {statistics.file.name} is not applied to it."])
    return _normaliser(path, data, run, statistics)


def stated_in_config(run: Run) -> bool | None:
    """Whether the config of Isaac Lab or RL Zoo asks for normalised observations. None if the run has neither."""
    if "normalize_input" in (agent := run.agent_config() or {}):
        return bool(agent["normalize_input"])
    if zoo_config := layout.zoo_config(run.path):
        setting = read_config(zoo_config).get("normalize")  # True, or the wrapper's arguments as a dict or as Python.
        return bool(setting) and not re.search(r"norm_obs\W+False", str(setting))
    return None


def _missing(path: Path, reason: str, is_sure: bool) -> InputError:
    verb = "was" if is_sure else "may have been"
    return InputError(
        f"{path} {verb} trained behind a VecNormalize, since {reason}, and the statistics are not beside it.",
        f"Copy {_own_file(path).name} from the run too, under any name. If its observations were not normalised, "
        "say so with `normalize_input: false` in an agent.yaml beside it.",
    )


def _is_foreign(statistics: _Statistics, data: Mapping[str, Any]) -> bool:
    """Whether an off-policy model's last observation is nearer to its raw one than to that normalised."""
    raw, seen = by_key(data.get("_last_original_obs")), by_key(data.get("_last_obs"))
    return statistics.distance(raw, seen) > max(float(np.abs(seen[key] - raw[key]).max()) for key in seen)


def _own_file(path: Path) -> Path:
    """Where `CheckpointCallback` and Isaac Lab save a checkpoint's normaliser."""
    return path.with_name(re.sub(r"(_\d+_steps)?$", r"_vecnormalize\1.pkl", path.stem, count=1))


def _choose(path: Path, data: Mapping[str, Any], run: Run) -> _Statistics | None:
    """The checkpoint's own statistics, else the next that were saved after it, else the run's only ones."""
    space, own = data["observation_space"], _own_file(path)
    if own.exists():
        if not (statistics := _read(own)).fits(space):
            raise InputError(f"{own} is for other observations than those of {path.name}.", "Copy the run's own.")
        return statistics
    folders = [path.parent, run.path, *(file.parent for file in sorted(path.parent.glob("*/vecnormalize.pkl")))]
    # A subfolder with a model in it is another run, and one without is where RL Zoo keeps the statistics.
    folders = folders[:2] + [folder for folder in folders[2:] if not any(folder.glob("*.zip"))]
    candidates = []
    for file in dict.fromkeys(file for folder in folders for file in layout.files_in(folder, _PICKLE)):
        try:
            candidates.append(_read(file))
        except InputError:
            if _NAMED_AS_ONE.fullmatch(file.name):
                raise
    steps = checkpoint_iteration(path) or 0
    candidates = [saved for saved in candidates if saved.fits(space) and _step_in_name(saved.file) >= steps]
    if together := [saved for saved in candidates if saved.was_saved_with(data)]:
        return together[0]
    first = min((_step_in_name(saved.file) for saved in candidates), default=0)
    candidates = [saved for saved in candidates if _step_in_name(saved.file) == first]
    prefix = _AT_STEP.sub("", path.stem)
    for preferred in (
        [saved for saved in candidates if saved.file.stem.startswith(f"{prefix}_")],
        [saved for saved in candidates if saved.file.name in _SHARED_NAMES and saved.file.parent == path.parent],
        [saved for saved in candidates if saved.file.name in _SHARED_NAMES],
        candidates,
    ):
        if len(preferred) == 1:
            return preferred[0]
    if candidates:
        raise InputError(
            f"Nothing shows which of {listed([saved.file.name for saved in candidates])} is the normaliser of {path}.",
            f"Copy its own to {own.name}.",
        )
    return None


def _step_in_name(file: Path) -> float:
    """Infinite for one with no step in its name, which is saved at the end."""
    return int(match[1]) if (match := _AT_STEP.search(file.stem)) else np.inf


def _normaliser(path: Path, data: Mapping[str, Any], run: Run, statistics: _Statistics) -> Normaliser:
    notes, name, clip = [], statistics.file.name, statistics.clip
    if not statistics.moments:
        return Normaliser()
    if clip is None and isinstance(configured := (run.agent_config() or {}).get("clip_obs"), (int, float)):
        clip = configured
    if clip is None:
        clip = _CLIP
        notes.append(
            f"{name} holds only the mean and variance, so observations are clipped at VecNormalize's default of "
            f"{_CLIP:g}. If it had another clip_obs, give that in an agent.yaml beside it."
        )
    steps = checkpoint_iteration(path) or 0
    is_own = statistics.file.name == _own_file(path).name or _step_in_name(statistics.file) == steps
    is_own = is_own or (statistics.was_saved_with(data) and steps == data.get("num_timesteps"))
    if not is_own and statistics.last_raw and 0 < statistics.count < steps and not statistics.was_saved_with(data):
        raise InputError(
            f"{name} was not saved with {path.name}, and has counted fewer observations than that model has seen. "
            "So it is from earlier, or from another training.",
            f"Copy the model's own statistics beside it. If these are right, name them {_own_file(path).name}.",
        )
    if not is_own and abs(statistics.count - steps) > _SAME_TIME * steps + data.get("n_envs", 1) + 1:
        start = f"{run.name} saved its normaliser only once, as {name}"
        if _AT_STEP.search(statistics.file.stem):
            start = f"{path.name} has no normaliser of its own, and the next that the run saved is {name}"
        notes.append(
            f"{start}. A checkpoint from another time is scored and exported with that one, "
            "although the statistics were different when it was saved."
        )
    tensors = {
        key: {"mean": row(mean), "divisor": row(np.sqrt(variance + statistics.epsilon)), "normalised_limit": row(clip)}
        for key, (mean, variance) in statistics.moments.items()
    }
    return Normaliser(tensors, notes)


def _read(file: Path) -> _Statistics:
    try:
        if file.stat().st_size > _MAX_BYTES:
            raise ValueError("far larger than any normaliser")
        with open(file, "rb") as stream:
            refuse_placeholder(file, stream.peek(64))
            return _statistics(file, read_pickle(stream))
    except InputError:
        raise
    except Exception as error:  # A damaged pickle raises any kind.
        raise InputError(f"{file} is cut short, or is not a saved VecNormalize or its obs_rms.", COPY_AGAIN) from error


def _statistics(file: Path, saved: Any) -> _Statistics:
    settings = _fields(saved)
    if not settings.get("norm_obs", True):
        return _Statistics(file, {}, 0, is_wrapper=True)
    running = settings.get("obs_rms", saved)
    by_name = {"": running} if "mean" in _fields(running) else running
    parts = {key: _fields(part) for key, part in by_name.items()}
    moments = {key: (np.ravel(part["mean"]) * 1.0, np.ravel(part["var"]) * 1.0) for key, part in parts.items()}
    clip = settings.get("clip_obs")
    if isinstance(running, Unopened) and running.name.startswith("gym"):  # Its wrapper does not clip.
        clip = np.inf
    return _Statistics(
        file,
        moments,
        max(float(part.get("count", 0)) for part in parts.values()),
        float(settings.get("epsilon", _EPSILON)),
        None if clip is None else float(clip),
        by_key(settings.get("old_obs")),
        is_wrapper=isinstance(saved, Unopened) and "norm_obs" in settings,
    )


def _fields(saved: Any) -> Mapping[str, Any]:
    """The attributes of a pickled object, or the entries of a dict."""
    fields = saved.state if isinstance(saved, Unopened) else saved
    return fields if isinstance(fields, Mapping) else {}
