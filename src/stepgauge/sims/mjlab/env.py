"""mjlab's env, which adds per-episode metrics to what it shares with Isaac Lab's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from stepgauge.protocols import Array, Observations
from stepgauge.sims.managed.env import ManagedEnv
from stepgauge.sims.managed.terms import terms_of


class MjlabEnv(ManagedEnv):
    """The metrics manager logs only a mean over the envs that it resets, so each env's value is read just before."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._metrics: dict[str, Array] = {}
        manager = self.raw.metrics_manager
        if manager.active_terms:
            reset = manager.reset

            def read_then_reset(env_ids: Any = None) -> Any:
                self._metrics = {name: _reduced(manager, name) for name in manager.active_terms}
                return reset(env_ids)

            manager.reset = read_then_reset

    def reset(self, seed: int) -> Observations:
        # The swing-height reward has no reset of its own, so one rollout's last steps would change the next's return.
        for term in terms_of(self.raw, "reward").values():
            if hasattr(term, "peak_heights"):
                term.peak_heights = term.peak_heights * 0
        return super().reset(seed)

    def episode_metrics(self) -> Mapping[str, Array]:
        return {**self._metrics, **super().episode_metrics()}

    def _raw_actions(self, term: Any) -> Array:
        return term.raw_action


def _reduced(manager: Any, name: str) -> Array:
    how = getattr(manager.cfg[name], "reduce", "mean")
    if how == "last":
        return manager._step_values[:, manager.active_terms.index(name)].clone()
    if how == "max":
        return manager._episode_max[name].clone()
    return manager._episode_sums[name] / (1 if how == "sum" else manager._step_count.clamp(min=1))
