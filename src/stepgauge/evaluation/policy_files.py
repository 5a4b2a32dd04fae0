"""Opening checkpoints for one task."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from stepgauge.agents.loading import open_policy
from stepgauge.agents.policy import LoadedPolicy
from stepgauge.base.errors import InputError
from stepgauge.base.files import file_sha256
from stepgauge.protocols import Simulator
from stepgauge.results.evaluation import CheckpointInfo
from stepgauge.results.spec import EvalSpec
from stepgauge.runs.folder import checkpoint_iteration, run_of


class PolicyFiles:
    """Opens checkpoints as a spec asks.

    Args:
        simulator: The task's, which has been started.
        spec: With its task settled.
        named: The files that the user named one by one. TorchScript, being a program, runs only if it is among them.
    """

    def __init__(self, simulator: Simulator, spec: EvalSpec, named: Collection[str]) -> None:
        self.simulator, self.spec, self._named = simulator, spec, named
        self._task_agent = cache(self._load_task_agent)

    def open(self, path: Path, device: str = "cpu", activation: str | None = None) -> LoadedPolicy:
        """A checkpoint's policy. `activation` takes the place of the spec's."""
        is_named = str(path) in self._named
        activation = activation or self.spec.activation
        return open_policy(path, device, activation, torchscript=is_named, task_agent=self._task_agent)

    def identify(self, path: Path, device: str = "cpu") -> tuple[CheckpointInfo, LoadedPolicy]:
        """A checkpoint's policy, with the record of which one it is."""
        # Hashed first, so that a file which is replaced while it is being read is later found to have changed.
        digest = file_sha256(path) if path.is_file() else ""
        policy, run = self.open(path, device), run_of(path)
        iteration = checkpoint_iteration(path)
        return CheckpointInfo(str(path), policy.weights_hash, run.name, iteration, run.iterations, digest), policy

    def _load_task_agent(self, library: str) -> Mapping[str, Any] | None:
        """None if the task has no agent config for that library, or the library is not installed."""
        overrides = [word for word in self.spec.overrides if not word.startswith("agent.")]
        request = replace(self.spec.request(), overrides=overrides, training=True, rl_library=library)
        try:
            return self.simulator.load_task(request).agent_config()
        except (InputError, ImportError):
            return None
