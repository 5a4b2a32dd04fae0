"""The running application: its settings, timeline, viewport, frame-time recorder and simulation context."""

import builtins
import importlib
import random
import sys
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import torch

from isaacsim import physics, stage
from isaacsim.modules import Anything

PLAY = 0
WARM_UP_FRAMES = 4
"""How many updates the renderer takes to have a first image."""


class Settings(dict):
    set = set_bool = set_int = set_float = set_string = dict.__setitem__
    get_as_bool = dict.get


class Timeline:
    def __init__(self):
        self.listeners = defaultdict(list)

    def get_timeline_event_stream(self):
        return self

    def create_subscription_to_pop_by_type(self, event, listener, order=0):
        self.listeners[event].append((order, listener))
        return Anything()


class App(Anything):
    updates = 0

    def update(self):
        App.updates += 1

    def get_kit_version(self):
        return "stand-in"


settings = Settings({"/persistent/isaac/asset_root/cloud": "/no-assets", "/rtx/rendermode": "RaytracedLighting"})
timeline, app = Timeline(), App()
viewport = SimpleNamespace(updates_enabled=True)


class Annotator:
    """Draws the first robot's first joint as an upright bar. A viewport that is switched off stays black."""

    def attach(self, products):
        [(self.width, self.height)], self.attached_at = products, App.updates

    def get_data(self):
        if App.updates < self.attached_at + WARM_UP_FRAMES:
            return np.zeros(0, np.uint8)
        image = np.zeros((self.height, self.width, 4), np.uint8)
        if viewport.updates_enabled:
            column = int(self.width * (0.5 + physics.world.robots[0].get_dof_positions()[0, 0] / 8))
            image[:], image[:, column - 3 : column + 3] = 90, 255
        return image


class FrameTimeRecorder:
    """Isaac Sim 5's times the application's updates, and gives zeros when there was none."""

    def __init__(self, context, gpu_frametime):
        self.start_collecting = self.stop_collecting = lambda: self.counts.append(App.updates)
        self.counts = []

    def get_data(self):
        value = 16.0 if self.counts[1] > self.counts[0] else 0
        single = type("SingleMeasurement", (SimpleNamespace,), {})
        names = [f"{statistic} App_Update Frametime" for statistic in ("Mean", "Min", "Max")]
        return SimpleNamespace(measurements=[single(name=name, value=value, unit="ms") for name in names])


class SimulationContext:
    """The base class of Isaac Lab's."""

    _instance = None
    backend, _settings, app, _app = "torch", settings, app, app
    physics_sim_view = physics.world

    def __init__(self, physics_dt, device, **others):
        SimulationContext._instance, self._dt, self._playing = self, physics_dt, False
        physics.world.device = device

    @classmethod
    def instance(cls):
        return SimulationContext._instance

    @classmethod
    def clear_instance(cls):
        SimulationContext._instance = None
        timeline.listeners.clear()
        stage.current.clear()
        physics.world.__init__()

    def reset(self, soft):
        self._playing = True
        for _, listener in sorted(timeline.listeners[PLAY], key=lambda pair: pair[0]):
            listener(None)
        if builtins.ISAACLAB_CALLBACK_EXCEPTION:  # Isaac Lab would raise it only later, after errors that it caused.
            raise builtins.ISAACLAB_CALLBACK_EXCEPTION

    def step(self, render):
        for robot in physics.world.robots:
            robot.step(self._dt)

    def get_physics_dt(self):
        return self._dt

    def is_playing(self):
        return self._playing

    def clear_all_callbacks(self):
        pass

    device = property(lambda self: physics.world.device)


def set_seed(seed, torch_deterministic=False):
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002 - the global generator is the one to seed
    torch.manual_seed(seed)
    return seed


def fill_modules(experience):
    builtins.ISAAC_LAUNCHED_FROM_TERMINAL = False
    manager = Anything(
        get_physics_sim_view=lambda: physics.world,
        get_physics_sim_device=lambda: physics.world.device,
        set_physics_sim_device=lambda device: setattr(physics.world, "device", device),
    )
    events = SimpleNamespace(PLAY=PLAY, STOP=1)
    members = {
        "carb": {"Float3": lambda *parts: parts},
        "carb.tokens": {"get_tokens_interface": lambda: SimpleNamespace(resolve=lambda app: str(experience.parent))},
        "carb.settings": {"get_settings": lambda: settings},
        "omni.timeline": {"get_timeline_interface": lambda: timeline, "TimelineEventType": events},
        "omni.kit.app": {"get_app": lambda: app, "get_app_interface": lambda: app},
        "omni.kit.viewport.utility": {"get_active_viewport": lambda: viewport},
        "omni.replicator.core": {
            "create": SimpleNamespace(render_product=lambda camera, resolution: resolution),
            "AnnotatorRegistry": SimpleNamespace(get_annotator=lambda name, device: Annotator()),
        },
        "omni.usd": {"get_context": lambda: Anything(get_stage=lambda: stage.current)},
        "pxr.Usd": {"Stage": stage.Stage},
        "pxr.UsdUtils": {"StageCache": Anything(**{"Get.return_value.GetId.return_value.ToLongInt": lambda: 0})},
        "isaacsim.benchmark.services.recorders": {"IsaacFrameTimeRecorder": FrameTimeRecorder},
        "isaacsim.core.api.simulation_context": {"SimulationContext": SimulationContext},
        "isaacsim.core.cloner": {"GridCloner": stage.GridCloner},
        "isaacsim.core.simulation_manager": {"SimulationManager": manager},
        "isaacsim.core.utils.carb": {"get_carb_setting": Settings.get, "set_carb_setting": Settings.set},
        "isaacsim.core.utils.stage": {"get_current_stage": lambda: stage.current},
        "isaacsim.core.utils.torch": {"set_seed": set_seed},
        "isaacsim.core.version": {"get_version": lambda: ("5.1.0", "", "5", "1", "0", "", "", "")},
    }
    for module, names in members.items():
        vars(importlib.import_module(module)).update(names)
    # Isaac Sim 5 has one frame-time recorder, where later releases have four.
    for part in ("physics", "render", "app", "gpu"):
        sys.modules[f"isaacsim.benchmark.services.datarecorders.{part}_frametime"] = None
