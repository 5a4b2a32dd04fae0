"""Which parts of an Isaac Lab step are physics, and which are rendering, when Kit's recorders cannot say."""

from __future__ import annotations

from stepgauge.protocols import Env


def open_frametime(env: Env) -> dict[str, list[tuple[object, str]]]:
    """The methods to time. From 3.0, cameras draw through the render context when their data is read."""
    sim = env.raw.sim
    context = type(getattr(sim, "render_context", None))  # The class, since its instances have slots.
    cameras = [(context, name) for name in ("render_into_camera", "render_into_cameras") if hasattr(context, name)]
    return {"physics": [(sim, "step")], "render": [(sim, "render"), *cameras]}
