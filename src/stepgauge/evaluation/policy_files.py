"""Opening checkpoints for one task."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from stepgauge.agents.loading import open_policy
from stepgauge.agents.policy import LoadedPolicy
from stepgauge.base.files import file_sha256
from stepgauge.evaluation.restore import SavedSettings
from stepgauge.protocols import Simulator
from stepgauge.results.evaluation import CheckpointInfo
from stepgauge.results.spec import EvalSpec
from stepgauge.runs.folder import Run, checkpoint_iteration, run_of


class PolicyFiles:
    """Opens checkpoints as a spec asks.

    Args:
        simulator: The task's, which has been started.
        spec: With its task settled.
        named: The files that the user named one by one. TorchScript, being a program, runs only if it is among them.
    """

    def __init__(self, simulator: Simulator, spec: EvalSpec, named: Collection[str]) -> None:
        self.simulator, self._spec, self._named = simulator, spec, named

    def open(self, path: Path, device: str = "cpu") -> LoadedPolicy:
        return open_policy(path, device, self._spec.activation, torchscript=str(path) in self._named)

    def identify(self, path: Path, device: str = "cpu") -> tuple[CheckpointInfo, LoadedPolicy]:
        """A checkpoint's policy, with the record of which one it is."""
        # Hashed first, so that a file which is replaced while it is being read is later found to have changed.
        digest = file_sha256(path) if path.is_file() else ""
        policy, run = self.open(path, device), run_of(path)
        iteration = checkpoint_iteration(path)
        return CheckpointInfo(str(path), policy.weights_hash, run.name, iteration, run.iterations, digest), policy


def saved_settings(run: Run, policy: LoadedPolicy) -> SavedSettings | None:
    """What a policy's run saved of its env's config, if anything."""
    if (config := run.env_config()) is None:
        return None
    offered = config.get("observations")
    usual = [name for name in policy.origin.default_groups if isinstance(offered, dict) and offered.get(name)]
    return SavedSettings(run.name, config, policy.origin.groups or usual[:1])
