"""The task `MuJoCo`, behind the seam that every simulator shares."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, replace
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from stepgauge.base import plugins
from stepgauge.base.errors import InputError
from stepgauge.base.jsontext import plain
from stepgauge.deploy.bundle import Bundle, load_bundle
from stepgauge.deploy.configs import read_controller
from stepgauge.deploy.findings import listed
from stepgauge.deploy.layout import is_bundle
from stepgauge.deploy.manifest import AXES, Manifest
from stepgauge.deploy.pipeline import Controller, needs
from stepgauge.protocols import PLAIN_MUJOCO, Env, PhaseTimer, TaskRequest, untimed
from stepgauge.sims.devices import cpu_only
from stepgauge.sims.mujoco.config import MujocoConfig, controller_settings
from stepgauge.sims.overrides import apply_overrides, parse_overrides, set_value

if TYPE_CHECKING:
    from stepgauge.sims.mujoco.robot_file import RobotFile

_FIRST_WITH_CONTACT_SENSORS = (3, 4)
_GIVE_CONTROLLER = "Give --controller its deploy config or a bundle, or give a bundle as the checkpoint."


class MujocoSimulator:
    """MuJoCo 3 or 4 on the CPU, with the user's own model."""

    name = "mujoco"
    extensions: Mapping[str, str] = MappingProxyType(
        {
            "viewer": "stepgauge.sims.builtin.viewer:open_viewer",
            "robot": "stepgauge.sims.mujoco.robot:open_robot",
            "poses": "stepgauge.sims.mujoco.poses:open_poses",
            "handover": "stepgauge.sims.mujoco.handover:ControllerHandover",
        }
    )

    def version(self) -> str | None:
        version = plugins.installed_version("mujoco")
        is_recent = version and tuple(map(int, version.split(".")[:2])) >= _FIRST_WITH_CONTACT_SENSORS
        return version if is_recent else None

    def tasks(self) -> list[str]:
        return [PLAIN_MUJOCO]

    def load_task(self, request: TaskRequest, phase: PhaseTimer = untimed) -> MujocoTask:
        cpu_only(request.device, PLAIN_MUJOCO)
        if request.training:
            raise InputError("Plain MuJoCo plays policies, and does not train them.", "Train on another task.")
        if (installed := plugins.installed_version("mujoco")) and not self.version():
            raise InputError(f"Plain MuJoCo needs MuJoCo 3.4 or later, and this is {installed}.", "Upgrade mujoco.")
        with phase("python_imports"):
            plugins.require("mujoco", "sim", "Plain MuJoCo")
        with phase("task_config"):
            return MujocoTask(request)


class MujocoTask:
    """A robot's model and a controller. If the request names no controller, it waits for `take_policy`.

    Attributes:
        file, manifest: The robot's model, and the controller with the overrides applied.
        bundle: The one that is the controller, if any.
        settings: Its config.
    """

    name = PLAIN_MUJOCO
    policy_settings: Sequence[str] = ("controller",)
    incidental_settings: Sequence[str] = ("seed", "scene.num_envs", "physics.threads")

    def __init__(self, request: TaskRequest) -> None:
        self._request, self.seed, self.notes = request, request.seed or 0, list[str]()
        self._group_names: dict[str, str] = {}
        self.settings = MujocoConfig(request.robot)
        self.bundle: Bundle | None = None
        self.file: RobotFile
        self.manifest: Manifest
        if request.controller:
            path = Path(request.controller)
            folder = path if path.is_dir() else path.parent
            is_of_bundle = is_bundle(folder) and path.name in (folder.name, "policy.yaml")
            self._configure(load_bundle(folder) if is_of_bundle else None)

    def take_policy(self, bundle: Bundle | None, groups: Sequence[str]) -> None:
        if not self._request.controller:
            if bundle is None:
                raise InputError("Plain MuJoCo has to know how this policy is run on a robot.", _GIVE_CONTROLLER)
            self._configure(bundle)
        own = list(dict.fromkeys(term.group for term in self.manifest.observations))
        if len(own) == len(groups) == 1:
            self._group_names = {own[0]: groups[0]}

    def config(self) -> dict[str, Any]:
        config: dict[str, Any] = plain(asdict(self.settings))
        return config

    def set(self, key: Sequence[str], value: Any) -> None:
        set_value(self.settings, key, value)
        self._check()

    def agent_config(self) -> dict[str, Any]:
        return {}

    def make_env(self, phase: PhaseTimer = untimed) -> Env:
        from stepgauge.sims.mujoco.env import MujocoEnv, takes_commands
        from stepgauge.sims.mujoco.world import World

        if not self.settings.controller:
            raise InputError("Plain MuJoCo has no robot of its own.", "Use it with `eval`, `rank` or `sim2sim`.")
        with phase("env_creation"):
            settings = deepcopy(self.settings)
            world = World(self.file, self.manifest, settings, takes_commands(self.manifest))
            _require_inputs(self.manifest, has_free_base=world.base is not None)
            return cast(Env, MujocoEnv(settings, self.manifest, world, self._group_names))

    def _configure(self, bundle: Bundle | None) -> None:
        """Read the two files, and apply the overrides to the defaults that they give."""
        from stepgauge.sims.mujoco.robot_file import RobotFile

        self.bundle = bundle
        request, own_model = self._request, bundle.manifest.model if bundle else None
        if request.robot:
            self.file = RobotFile(Path(request.robot), own_model["prefix"] if own_model else "")
        elif bundle and own_model:
            self.file = RobotFile(bundle.path / own_model["file"], own_model["prefix"])
        else:
            problem = f"{bundle.path} has no MuJoCo model." if bundle else "Plain MuJoCo needs the robot's model."
            raise InputError(problem, "Give --robot an MJCF or URDF file.")
        if bundle:
            self._stated = bundle.manifest
        else:
            self._stated = read_controller(Path(request.controller or "")).playable(self.file.motors)
        stated = self._stated
        self.settings = settings = MujocoConfig(str(self.file.path), controller_settings(stated), self.seed)
        settings.scene.num_envs = request.num_envs or settings.scene.num_envs
        settings.terminations.joint_pos = dict.fromkeys(stated.robot.joint_names)
        for axis, bounds in stated.commands.get("command", {}).items():
            if axis in AXES:
                setattr(settings.commands, axis, tuple(map(float, bounds)))
        overrides = parse_overrides(request.overrides)
        apply_overrides(settings, overrides, "env")
        self._check()
        if not any(override.key == ("physics", "dt") for override in overrides):
            # A bundle's timestep suits the model that it was trained on. Another model was tuned with its own.
            stated_dt = None if bundle and request.robot else stated.physics_dt
            if own_model and not request.robot:
                stated_dt = own_model.get("solver_dt", stated_dt)
            period = self.manifest.control_dt or math.nan
            settings.physics.dt = period / math.ceil(round(period / (stated_dt or self.file.model.opt.timestep), 6))
        self._require_whole_substeps()
        self._add_notes()

    def _add_notes(self) -> None:
        """Tell the user what shapes the scores and may be a surprise."""
        from stepgauge.sims.mujoco_handover import joint_servos

        settings, robot, in_file = self.settings, self.manifest.robot, self.file.joints
        if self.file.has_terrain and not settings.model.flat_ground:
            self.notes.append(
                f"{self.file.path.name} has terrain or obstacles, which the robot may meet. "
                "model.flat_ground=true leaves them out."
            )
        limits = {name: limit for name, limit in zip(robot.joint_names, robot.effort_limit, strict=True) if limit}
        stated = {name: limit for name, limit in limits.items() if name in in_file and not settings.model.torque_limit}
        own = joint_servos(self.file.model, [in_file[name] for name in stated])[2]
        if lower := [name for name, limit in zip(stated, own, strict=True) if 1.02 * stated[name] < limit < math.inf]:
            self.notes.append(
                f"The controller's torque limits are used where they are lower than the model's: {listed(lower)}. "
                f"That of {lower[0]} is {stated[lower[0]]:g}."
            )
        known = {settings.model.joint_names.get(name, name) for name in self.manifest.robot.joint_names}
        if others := [name for name in self.file.motors if name not in known]:
            self.notes.append(f"The controller does not name {', '.join(others)}, which nothing holds in place.")

    def _check(self) -> None:
        try:
            changed = Manifest.from_json({**self._stated.to_json(), **self.settings.controller})
            self.manifest = replace(changed, source={})
            _require_described(self.manifest)
            _dry_run(self.manifest)
        except (LookupError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
            raise InputError(
                f"The controller's settings do not fit together ({error!s:.200}).",
                "Give each list one number for each of its joints or columns, in the file and in any override.",
            ) from error
        self.settings.check(self.manifest.robot.joint_names)

    def _require_whole_substeps(self) -> None:
        period, timestep = self.manifest.control_dt or math.nan, self.settings.physics.dt
        substeps = max(1, round(period / timestep))
        if not math.isclose(substeps * timestep, period, rel_tol=1e-3) or substeps > 1000:
            raise InputError(
                f"The control period of {period:g} s is not 1 to 1,000 whole timesteps of {timestep:g} s.",
                f"The nearest is physics.dt={period / min(substeps, 1000):.6g}.",
            )


def _require_described(manifest: Manifest) -> None:
    if manifest.undescribed:
        raise InputError(
            f"The controller cannot be played, since these are undescribed: {', '.join(manifest.undescribed)}.",
            "Describe them in a policy.yaml, and check that with `stepgauge verify`.",
        )
    if manifest.discrete or not manifest.control_dt or not manifest.joint_names:
        raise InputError(
            "Plain MuJoCo plays a policy that gives targets for joints at a known rate, and this one does not.",
            "Test it on the task that it was trained on.",
        )
    _require_inputs(manifest, has_free_base=True)


def _require_inputs(manifest: Manifest, has_free_base: bool) -> None:
    from stepgauge.sims.mujoco.env import BASE_COLUMNS, COMMAND, JOINT_COLUMNS

    offered = list(JOINT_COLUMNS)
    ranges = manifest.commands.get(COMMAND, {})
    if has_free_base:
        offered += BASE_COLUMNS
    if has_free_base and (not ranges or AXES[0] in ranges):
        offered.append(COMMAND)
    for term in manifest.observations:
        if lacking := [column for column in needs(term) if column not in offered]:
            raise InputError(
                f"The observation {term.name} reads {lacking[0]}, which plain MuJoCo does not have for this robot.",
                "It has the joints' state, the state of a free base, and a velocity command.",
            )


def _dry_run(manifest: Manifest) -> None:
    """Raise whatever the controller would on its first step."""
    joints = len(manifest.robot.joint_names)
    widths = {"joint_pos": joints, "joint_vel": joints, "base_quat": 4}
    state = {name: np.ones((1, widths.get(name, 3))) for term in manifest.observations for name in needs(term)}
    state["joint_pos"] = np.ones((1, joints))
    controller = Controller(manifest, 1)
    controller.observe(state)
    controller.act(np.zeros((1, manifest.num_actions)), state)
    gains = np.array([manifest.stiffness, manifest.damping, manifest.default_joint_pos], dtype=float)
    gains.reshape(3, len(manifest.joint_names))
    if not 1e-4 <= (manifest.control_dt or 0) <= 1 or not set(manifest.joint_names) <= set(manifest.robot.joint_names):
        raise ValueError("control_dt must be 0.0001 to 1 s, and the driven joints must be the robot's")
