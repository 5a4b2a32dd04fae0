"""A task that is configured for one run's policy, and the env that is built from it."""

from __future__ import annotations

from typing import Any

from stepgauge.base.errors import Refusal
from stepgauge.base.trees import canonical_text, without
from stepgauge.evaluation.differences import Snapshot, as_json, lasting, listed_differences
from stepgauge.evaluation.restore import SavedSettings, mismatches, require_restored, restore
from stepgauge.protocols import Env, Simulator, TaskRequest
from stepgauge.results.contract import fingerprint


class RestoredTask:
    """Loads a task, and gives it the settings that belong to a run's policy.

    Args:
        simulator: The task's simulator.
        request: The task, with the user's overrides.
        saved: What the run saved. None leaves the task as it is.

    Attributes:
        restored: The settings that had to be changed, as `{key, task, run}`.
        env_config: The config afterwards, without what is incidental.
        world_hash: Equal for runs that meet the same world, whatever each has brought to it.
        launch_key: Equal for runs that can be played in one env.

    Raises:
        InputError: The run's settings cannot be restored.
    """

    def __init__(self, simulator: Simulator, request: TaskRequest, saved: SavedSettings | None) -> None:
        self.task = simulator.load_task(request)
        self._saved, self._overrides = saved, request.overrides
        self.world_hash = fingerprint(self._config())
        needs = map(as_json, mismatches(self.task, saved, self._overrides) if saved else [])
        self.launch_key = canonical_text(sorted(needs, key=lambda need: need["key"]))
        self.restored = list(map(as_json, restore(self.task, saved, self._overrides))) if saved else []
        self.env_config = self._config()
        self._snapshots = [Snapshot(self.task)]
        if saved:
            require_restored(self._snapshots[0], saved, self._overrides)

    @property
    def physics(self) -> str:
        """The physics engine. Empty for a simulator that has only one."""
        return getattr(self.task, "physics", "")

    def require_built_as_trained(self, env: Env) -> None:
        """Check the settings again once `env` has been built from the task, since building fills in parts of them."""
        self._snapshots.append(Snapshot(self.task))
        if self._saved:
            require_restored(self._snapshots[0], self._saved, self._overrides, built=self._snapshots[1])

    def require_fit(self, saved: SavedSettings) -> None:
        """Refuse another run whose policy needs other settings than this env was built with."""
        if needed := lasting(*(mismatches(task, saved, self._overrides) for task in self._snapshots)):
            raise Refusal(
                f"{saved.run} was trained with env.{needed[0].key} = {needed[0].b!r}, "
                f"and this launch has {needed[0].a!r}.",
                "Evaluate it in a command of its own, or set that key to test every run under one value.",
            )

    def differences_from(self, saved: SavedSettings) -> list[dict[str, Any]]:
        """Every setting in which the built task differs from a run's config, the weightiest first."""
        listed = (listed_differences(task, saved.config, saved.policy_keys(task)) for task in self._snapshots)
        return list(map(as_json, lasting(*listed)))

    def _config(self) -> dict[str, Any]:
        return without(self.task.config(), self.task.incidental_settings)
