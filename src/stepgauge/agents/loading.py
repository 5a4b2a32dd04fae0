"""From a checkpoint or an export to a policy."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepgauge.agents.checkpoint import file_kind, read_checkpoint
from stepgauge.agents.registry import LEARNERS
from stepgauge.base.errors import InputError
from stepgauge.base.files import StrPath
from stepgauge.base.plugins import require
from stepgauge.deploy.layout import GRAPH, is_bundle
from stepgauge.runs.folder import BundleRun, run_of

if TYPE_CHECKING:
    import torch

    from stepgauge.agents.policy import LoadedPolicy, Origin

TaskAgent = Callable[[str], Mapping[str, Any] | None]
"""From an RL library's name to the task's own agent config for it, or None if the task has none."""


class PolicyWarning(UserWarning):
    """Something that the user should know about how a policy is run. The same text is in its `notes`."""


def load_policy(
    path: StrPath, device: str | torch.device = "cpu", activation: str | None = None, *, torchscript: bool = True
) -> LoadedPolicy:
    """Load a checkpoint of rsl_rl, skrl, rl_games or Stable-Baselines3, an ONNX or TorchScript export, or a bundle.

    Args:
        path: The file. The `params/agent.yaml` of its run is read too.
        device: Where the policy runs, and where its actions are.
        activation: The MLP's activation, where neither the run nor an export of it states one. It is not in the
            weights, and is never assumed.
        torchscript: Pass False for a file that was found and not named by the user: TorchScript is a program.

    Raises:
        InputError: The file is damaged, or running it would take a guess.
    """
    policy = open_policy(path, device, activation, torchscript=torchscript)
    for note in policy.notes:
        warnings.warn(note, PolicyWarning, stacklevel=2)
    return policy


def open_policy(
    path: StrPath,
    device: str | torch.device = "cpu",
    activation: str | None = None,
    *,
    torchscript: bool = True,
    task_agent: TaskAgent | None = None,
) -> LoadedPolicy:
    """`load_policy` without the warnings, for callers that show the policy's `notes` themselves.

    `task_agent` is asked only about a checkpoint whose run has no config that fits it and states its activation. It
    then supplies the clipping and the observation groups too, so give it even with an `activation`.
    """
    policy = _open(path, device, activation, torchscript, task_agent)
    if policy.unsettled:
        raise policy.unsettled
    return policy


def describe_policy(path: StrPath) -> LoadedPolicy:
    """Open a file to say what it holds, even if nothing states its activation. If it is `unsettled`, do not run it."""
    return _open(path, "cpu", None, False, None)


def _open(
    path: StrPath, device: str | torch.device, activation: str | None, torchscript: bool, task_agent: TaskAgent | None
) -> LoadedPolicy:
    file = Path(os.path.expanduser(path))
    file = file / GRAPH if is_bundle(file) else file
    kind = file_kind(file)
    require("torch", "rl", "Running a policy")
    if kind == "checkpoint":
        return _open_checkpoint(file, device, activation, task_agent)
    if kind == "torchscript" and not torchscript:
        raise InputError(f"{file} is TorchScript, and loading it runs its code.", "If you trust it, name the file.")
    from stepgauge.agents.exported.policy import open_bundle, open_export

    if isinstance(run := run_of(file), BundleRun):
        return open_bundle(_origin(file, device), run.bundle)
    return open_export(_origin(file, device), kind, run, lambda path: _open_checkpoint(path, device, activation))


def _open_checkpoint(
    file: Path, device: str | torch.device, activation: str | None, task_agent: TaskAgent | None = None
) -> LoadedPolicy:
    """The policy in a checkpoint, through the learner that wrote it."""
    from stepgauge.agents.built import EXPORT_INSTEAD
    from stepgauge.agents.evidence import UNREADABLE, Evidence
    from stepgauge.agents.weights import listed

    content = read_checkpoint(file)
    for learner in LEARNERS.values():
        if (reader := learner.reader()).recognises(content):
            of_task = cache(partial(task_agent or (lambda library: None), learner.name))
            try:
                policy = reader.open_checkpoint(
                    content, Evidence(_origin(file, device), run_of(file), activation, of_task)
                )
            except InputError:
                raise
            except UNREADABLE as error:
                raise InputError(
                    f"{file}, or its run's agent config, is not laid out as {learner.name} writes it ({error!r:.200}).",
                    f"Check that the two belong together. Or: {EXPORT_INSTEAD}",
                ) from error
            policy.library = learner.name
            return policy
    raise InputError(
        f"{file} is not a checkpoint of rsl_rl, skrl, rl_games or Stable-Baselines3: "
        f"its entries are {listed(list(content))}.",
        EXPORT_INSTEAD,
    )


def _origin(file: Path, device: str | torch.device) -> Origin:
    import torch

    from stepgauge.agents.policy import Origin

    try:
        return Origin(file, torch.empty(0, device=device).device)
    except (RuntimeError, AssertionError, TypeError) as error:
        raise InputError(
            f"torch cannot use the device {device!r} here.", "Use cpu, or a GPU that torch sees."
        ) from error
