"""The names of a log's columns: which signal a title stands for, and whether an unknown one may be a signal."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from stepgauge.deploy.bundle import Bundle
from stepgauge.deploy.pipeline import EPISODE_START

GAINS = ("stiffness", "damping")
JOINT_STATE = ("joint_pos", "joint_vel")
PER_DRIVEN_JOINT = ("joint_targets", "joint_torques", *GAINS)
SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
DEGREES = "deg"

_SPELLINGS = {
    "observations": "obs observation",
    "actions": "action",
    "joint_targets": "joint_target",
    "joint_torques": "joint_torque",
    "command": "commands",
    "time": "t",
}
_CUSTOMARY = {
    "time": "timestamp time_stamp stamp sim_time wall_time elapsed elapsed_time",
    "actions": "act acts raw_action raw_actions policy_action policy_actions policy_output",
    "joint_pos": "q qj qpos dof_pos joint_position joint_positions motor_pos motor_q",
    "joint_vel": "dq dqj qvel qdot dof_vel joint_velocity joint_velocities motor_vel motor_dq",
    "joint_targets": "target targets q_des q_target q_cmd q_ref target_q target_pos target_dof_pos dof_pos_target "
    "joint_pos_target",
    "joint_torques": "tau tau_est torque torques",
    "stiffness": "kp kps",
    "damping": "kd kds",
    "base_quat": "quat quaternion imu_quat imu_quaternion",
    "base_ang_vel": "gyro gyroscope imu_gyro imu_gyroscope ang_vel omega",
    "base_lin_vel": "lin_vel",
    "command": "cmd cmd_vel vel_cmd velocity_command velocity_commands",
    EPISODE_START: "reset",
}
"""Names that controllers commonly use. Unlike the bundle's own, such a name may turn out to mean something else."""

_UNITS = {"sec": "s", "secs": "s", "seconds": "s", "µs": "us", "nsec": "ns", "msec": "ms", "usec": "us"}
_COMMAND_AXES = {"vx": "x", "vy": "y", "wz": "z", "yaw": "z", "vyaw": "z"}
_BRACKETED = re.compile(r"\s*[(\[]\s*([^\d()\[\]][^()\[\]]*)[)\]]$")
_ANGLE_UNIT = re.compile(r"_(deg|rad)(?:rees|ians)?(?:_s|_per_s)?(?=_|\d|$)")
_UNRELATED = re.compile(
    r"temp(?!o)|batt|volt|current|power|(^|_)acc|ddq|force|contact|mode|status|error|lost|cpu|latency|inference|duration"
)
_TIME_WORD = re.compile(r"time|stamp|(^|_)(clock|n?secs?|nanosec|seconds|millis|micros|ts|ms|us|ns)(_|$)")
_SETTING_WORD = re.compile(r"scale|default|decimation|gain|stif|damp|offset|(^|_)k[pd]s?(_|$)")
_SIGNAL_WORD = re.compile(
    r"obs|joint|dof|motor|target|cmd|command|quat|gyro|imu|rpy|grav|orient|angle|torque|policy"
    r"|(^|_)(act|pos|vel|d?q[dwxyz]?(_|$)|(roll|pitch|yaw|[vw][xyz])(_|$))"
)


class Title(NamedTuple):
    """What a column's title says.

    Attributes:
        key: The index or the label within the signal, or "" if the title has neither.
        unit: A key of `SECONDS`, `DEGREES`, or "".
        customary: The name as it was written, if that is only a customary one. Otherwise "".
    """

    signal: str
    key: int | str
    unit: str
    customary: str


class LogNames:
    """The signals that a bundle's logs can have, and the ways to spell one in a header."""

    def __init__(self, bundle: Bundle) -> None:
        manifest = bundle.manifest
        self.driven, self.joints = manifest.joint_names, manifest.robot.joint_names
        self.widths = {name: values.shape[1] for name, values in bundle.reference.items() if values.shape[1]}
        self.widths |= {"time": 1, EPISODE_START: 1}
        if self.driven:
            self.widths |= dict.fromkeys(PER_DRIVEN_JOINT, len(self.driven))
        self.labels: dict[str, Sequence[str]] = {
            **dict.fromkeys(PER_DRIVEN_JOINT, self.driven),
            **dict.fromkeys(JOINT_STATE, self.joints),
            **dict.fromkeys(("base_pos", "base_lin_vel", "base_ang_vel"), "xyz"),
            "base_quat": "wxyz",
            "actions": self.driven if len(self.driven) == manifest.num_actions else (),
            "command": "xyz" if self.widths.get("command") == 3 else (),
        }
        self._own = {_plain(name): name for name in self.widths}
        self._own |= {word: name for name in self.widths for word in _SPELLINGS.get(name, "").split()}
        self._signals = {word: name for name in self.widths for word in _CUSTOMARY.get(name, "").split()} | self._own
        self._joint_spellings = {spell(joint): joint for spell in (_short, _plain) for joint in self.joints}
        signals, joints = (
            "|".join(sorted(words, key=len, reverse=True)) or "(?!)" for words in (self._signals, self._joint_spellings)
        )
        self._patterns = (
            re.compile(rf"(?P<word>{signals})(?:_?(?P<key>\d{{1,6}})|_(?P<label>.+))?"),
            re.compile(rf"(?P<label>{joints})_(?P<word>{signals})(?P<key>)"),
        )
        self._element = re.compile(rf"(^|_)({joints})(?=_|$)|\d+|_[wxyz]$")

    def parse(self, title: str) -> Title | None:
        """None if the title is of some other column."""
        title = title.strip()
        if parsed := self._parse(_plain(title)):
            return parsed
        bracketed = _BRACKETED.search(title)
        text = _plain(title[: bracketed.start()] if bracketed else title)
        parsed = self._parse(_ANGLE_UNIT.sub("", text))
        if parsed is None or parsed.signal == "time":  # A time whose unit is not known is not read.
            return None
        is_degrees = "°" in title or any(unit == DEGREES for unit in _ANGLE_UNIT.findall(_plain(title)))
        return parsed._replace(unit=DEGREES) if is_degrees else parsed

    def family(self, title: str) -> str:
        """An unknown title without its index, joint or axis, which the columns of one signal share."""
        return _plain(self._element.sub("", _plain(_BRACKETED.sub("", title)))) or title.strip()

    def _parse(self, text: str) -> Title | None:
        for match in filter(None, (pattern.fullmatch(text) for pattern in self._patterns)):
            signal, label = self._signals[match["word"]], match["label"] or ""
            customary = "" if match["word"] in self._own else match["word"]
            if signal == "time":
                unit = _UNITS.get(label, label)
                if not match["key"] and (not unit or unit in SECONDS):
                    return Title(signal, "", unit, customary)
            elif not label:
                return Title(signal, int(match["key"]) if match["key"] else "", "", customary)
            else:
                label = (_COMMAND_AXES if signal == "command" else self._joint_spellings).get(label, label)
                if label in list(self.labels.get(signal, ())):
                    return Title(signal, label, "", customary)
        return None


def may_be_signal(name: str, width: int, lacking: Mapping[str, int]) -> bool:
    """Whether an unknown column may hold a setting, or one of the signals that the log lacks.

    Args:
        lacking: The width of each signal that a check would read, and that the log does not have.
    """
    name = _plain(name)
    if _UNRELATED.search(name):
        return False
    if _SETTING_WORD.search(name) or get_close_matches(name, list(lacking), cutoff=0.8):
        return True
    if _TIME_WORD.search(name):
        return "time" in lacking
    if width > 1 and width in lacking.values():
        return True
    return bool(_SIGNAL_WORD.search(name) and lacking.keys() - {"time", "joint_torques", *GAINS})


def likely_signals(name: str, width: int, lacking: Mapping[str, int]) -> list[str]:
    """The lacking signals that an unknown column is most likely to be, by its name or else by its width."""
    alike = get_close_matches(_plain(name), list(lacking), n=1, cutoff=0.8)
    if alike or _SETTING_WORD.search(_plain(name)):
        return alike
    return sorted(signal for signal in lacking if lacking[signal] == width) or sorted(lacking)


def _plain(title: str) -> str:
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", title).lower()).strip("_")


def _short(joint: str) -> str:
    return _plain(joint).removesuffix("_joint")
