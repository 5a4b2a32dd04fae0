"""Which parts of an mjlab step are physics, and which are rendering."""

from __future__ import annotations

from stepgauge.protocols import Env


def open_frametime(env: Env) -> dict[str, list[tuple[object, str]]]:
    """The methods to time. `sense` draws the cameras and casts the rays."""
    sim = env.raw.sim
    return {"physics": [(sim, "step"), (sim, "forward")], "render": [(sim, "sense")] if hasattr(sim, "sense") else []}
