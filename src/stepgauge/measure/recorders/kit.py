"""Isaac Sim's own frame-time recorders, which exist only while Kit is running."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any

from stepgauge.base import plugins
from stepgauge.measure.recorders.base import MeasurementData, MeasurementDataRecorder

_SERVICES = "isaacsim.benchmark.services"
_SEPARATE = (
    "physics_frametime:PhysicsFrametimeRecorder",
    "render_frametime:RenderFrametimeRecorder",
    "app_frametime:AppFrametimeRecorder",
    "gpu_frametime:GPUFrametimeRecorder",
)


def running_kit() -> Any:
    """Kit's application, or None."""
    with suppress(KeyError, AttributeError, RuntimeError):
        return sys.modules["omni.kit.app"].get_app()
    return None


class KitFrametimeRecorder(MeasurementDataRecorder):
    """Collects from construction until `stop`. Kit drives the recorders, so there is nothing to update."""

    def __init__(self) -> None:
        self._recorders: list[Any] = []
        self._data = MeasurementData()
        try:
            if (kit := running_kit()) is None:
                raise RuntimeError("Kit is not running")
            kit.get_extension_manager().set_extension_enabled_immediate(_SERVICES, True)
            for recorder in _separate_recorders() or [_combined_recorder()]:
                recorder.start_collecting()
                self._recorders.append(recorder)
        except Exception as error:
            self._data = MeasurementData(unavailable={"Kit frame times": str(error)})

    def stop(self) -> None:
        """End the collection. Only then do Kit's recorders have figures."""
        recorders, self._recorders = self._recorders, []
        for recorder in recorders:
            recorder.stop_collecting()
            found = recorder.get_data().measurements
            # A recorder that saw no frame gives zeros, as that of the application's updates does in headless steps.
            means = {one.name.removeprefix("Mean "): one.value for one in found if one.name.startswith("Mean ")}
            unseen = [quantity for quantity, mean in means.items() if not mean]
            kept = [one for one in found if not any(quantity in one.name for quantity in unseen)]
            self._data.measurements = [*self._data.measurements, *kept]
            self._data.unavailable = {**self._data.unavailable, **dict.fromkeys(unseen, "Kit recorded no such frame")}

    def get_data(self) -> MeasurementData:
        return self._data


def _separate_recorders() -> list[Any]:
    found = []
    for reference in _SEPARATE:
        with suppress(Exception):  # Each needs its own part of Kit, such as PhysX or a renderer.
            found.append(plugins.load(f"{_SERVICES}.datarecorders.{reference}")())
    return found


def _combined_recorder() -> Any:
    """Some releases of Isaac Sim have one recorder for all four."""
    context = plugins.load(f"{_SERVICES}.datarecorders.interface:InputContext")(phase="frametime")
    return plugins.load(f"{_SERVICES}.recorders:IsaacFrameTimeRecorder")(context=context, gpu_frametime=False)
