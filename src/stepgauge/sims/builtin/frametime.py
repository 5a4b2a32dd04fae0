"""Which parts of a built-in task's step are physics, and which are rendering."""

from __future__ import annotations

from stepgauge.protocols import Env


def open_frametime(env: Env) -> dict[str, list[tuple[object, str]]]:
    """The methods to time. A task without cameras renders nothing."""
    return {
        "physics": [(env.raw, "step_physics")],
        "render": [(env.raw, "render_sensors")] if env.raw.needs_cameras else [],
    }
