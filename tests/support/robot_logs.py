"""A made-up legged robot, a controller for it with mistakes to plant, and its logs as robots write them.

The controller is written out here, and shares no code with `verify`.
"""

import hashlib
from dataclasses import dataclass

import numpy as np
import yaml
from scipy.spatial.transform import Rotation

DT, PERIOD, SCALE = 0.02, 0.6, 0.25
LEG = {"hip": 0.1, "thigh": 0.8, "calf": -1.5}
TRAVEL = 0.9
CUSTOMARY = {
    "time": "timestamp",
    "joint_pos": "q",
    "joint_vel": "dq",
    "joint_torques": "tau_est",
    "base_ang_vel": "gyro",
}

MISTAKES = {
    "joint_order": ("joint_order", "joints 0-2 and 3-5 are swapped"),
    "action_scale": ("action_scale", "the action scale is 0.5 of"),
    "default_pose": ("default_pose", "leg1_thigh (0.9 against 0.8)"),
    "gains": ("gains", "the stiffness is 0."),
    "control_rate": ("control_rate", "Hz, and the bundle's is 50 Hz"),
    "observation_order": ("observation_order", "gravity starts at column 0"),
    "observation_scale": ("observation_scale", "In the joint_vel observation, the scale is 20 times"),
    "history_order": ("history_order", "newest frame first"),
    "quaternion_order": ("quaternion_order", "In the gravity observation"),
    "normalizer": ("normalizer", "applied twice"),
    "velocity_frame": ("velocity_frame", "the world's frame"),
    "clipping": ("clipping", "clipped more tightly"),
    "clock_period": ("clock", "s, and the bundle's is 0.6 s"),
    "clock_swapped": ("clock", "sine and cosine, are swapped"),
    "clock_frozen": ("clock", "stands still"),
    "history_start": ("history_start", "starts with zeros"),
    "imu_upside_down": ("imu_mounting", "180° about x"),
    "imu_turned": ("imu_mounting", "90° about z"),
    "imu_pitched": ("imu_mounting", "10° about y"),
    "joint_sign": ("joint_sign", "the sign is flipped for leg1_thigh"),
    "gyro_in_degrees": ("units", "In the ang_vel observation, the values are in degrees"),
    "targets_in_degrees": ("units", "In the joint targets, the values are in degrees"),
    "speeds_in_rpm": ("units", "rpm"),
    "network": ("network", "another network"),
    "targets_fed_back": ("last_action", "the joint targets are fed back"),
    "unexplained": ("unexplained", "In the ang_vel observation"),
}
"""What can be planted, the kind of finding that it is, and a part of its message."""

_MOUNTS = {"imu_upside_down": [180, 0, 0], "imu_turned": [0, 0, 90], "imu_pitched": [0, 10, 0]}


@dataclass(frozen=True)
class Style:
    """How a log is written. The defaults are one exact row for each step, from the policy's first.

    Attributes:
        rows_per_step: The motors' rate over the policy's.
        latency: By how many of those rows the outputs follow the state that they are from.
        stand_up: The outputs before the policy starts: "zeros", "nan", or "" for no such phase.
        dropped: The share of rows that are lost.
        jitter: The spread of the time's error, in seconds.
        late_start: How many steps pass before the log begins.
        clock_ahead: The step that the controller's clock starts from.
    """

    rows_per_step: int = 1
    latency: int = 0
    stand_up: str = ""
    dropped: float = 0.0
    jitter: float = 0.0
    late_start: int = 0
    number: str = "%.9g"
    customary_names: bool = False
    marks_start: bool = False
    has_time: bool = True
    clock_ahead: int = 0


REALISTIC = Style(5, 1, "zeros", 0.02, 3e-4, number="%.2f", customary_names=True)


def random_style(random):
    rows = int(random.choice([1, 1, 2, 4, 10]))
    stand_up = str(random.choice(["", "zeros", "nan"]))
    return Style(
        rows_per_step=rows,
        latency=int(random.integers(0, max(1, rows // 2))),
        stand_up=stand_up,
        dropped=float(random.choice([0, 0.01, 0.05])),
        jitter=float(random.choice([0, 2e-4, 1e-3])) / rows,
        late_start=0 if stand_up else int(random.choice([0, 17])),
        number=str(random.choice(["%.2f", "%.2f", "%.3f", "%.4g", "%.6f"])),
        customary_names=bool(random.integers(2)),
        marks_start=bool(random.integers(2)),
        has_time=random.random() < 0.85,
    )


class LeggedRobot:
    """Writes its bundle into `folder`. `changes` has further keys of the manifest, for some of the terms by name."""

    def __init__(self, folder, joints=12, history=3, changes=None, recurrent=False):
        self.folder, self.history, self.changes, self.recurrent = folder, history, changes or {}, recurrent
        self.names = [f"leg{at // 3}_{list(LEG)[at % 3]}" for at in range(joints)]
        self.pose = np.resize(list(LEG.values()), joints)
        self.stiffness, self.damping = np.resize([20.0, 25.0, 40.0], joints), np.resize([0.5, 0.8], joints)
        terms = [
            {"name": "ang_vel", "size": 3, "source": "base_ang_vel", "scale": [0.25] * 3},
            {"name": "gravity", "size": 3, "source": "projected_gravity"},
            {"name": "command", "size": 3, "source": "command", "column": "command"},
            {"name": "joint_pos", "size": joints, "source": "joint_pos", "joints": self.names, "offset": self.pose},
            {
                "name": "joint_vel",
                "size": joints,
                "source": "joint_vel",
                "joints": self.names,
                "scale": [0.05] * joints,
            },
            {"name": "actions", "size": joints, "source": "last_action", "first_action": 0},
            {"name": "gait", "size": 2, "source": "clock", "period": PERIOD, "phase": [0, 0.25]},
        ]
        for term in terms:
            term |= {"history": history, **self.changes.get(term["name"], {})}
            term["size"] = len(term.get("components", range(term["size"]))) * term["history"]
        self.terms, size, random = terms, sum(term["size"] for term in terms), np.random.default_rng(1)
        self.mean, self.divisor = random.normal(0, 0.1, size), random.uniform(0.4, 1.2, size)
        self.weights = [random.normal(0, size**-0.5, (size, 32)), random.normal(0, 32**-0.5, (32, joints))]
        folder.mkdir(parents=True)
        self._write_graph(size)
        per_joint = {"joint_names": self.names, "default_joint_pos": self.pose}
        per_joint |= {"stiffness": self.stiffness, "damping": self.damping}
        manifest = {
            "format": "stepgauge-bundle",
            "version": 2,
            "task": "Legs",
            "simulator": "builtin",
            "control_dt": DT,
            "physics_dt": DT / 10,
            **per_joint,
            "observations": terms,
            "action_scale": [SCALE] * joints,
            "action_offset": self.pose,
            "action_smoothing": [0.0] * joints,
            **{key: [[None, None]] * joints for key in ("action_clip", "target_clip")},
            "actions": [{"name": "joints", "size": joints, "control": "position"}],
            "robot": {
                **per_joint,
                **{key: [None] * joints for key in ("effort_limit", "held_joint_pos")},
                "joint_limits": self.pose[:, None] + [-TRAVEL, TRAVEL],
            },
            "recurrent_state": {"h_in": [1, None, 32]} if recurrent else {},
            "normalizer": {"mean": self.mean, "divisor": self.divisor},
            "policy_sha256": hashlib.sha256((folder / "policy.onnx").read_bytes()).hexdigest(),
        }
        (folder / "policy.yaml").write_text(yaml.safe_dump(_plain(manifest)))
        trace = self.run(seed=1000, steps=100)
        np.savez(folder / "reference.npz", **{name: trace[name] for name in trace if name != "joint_torques"})

    def _write_graph(self, size):
        import onnx
        from onnx import helper, numpy_helper

        def tensor(name, *shape):
            return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

        nodes = [("Sub", "obs mean", "a"), ("Div", "a divisor", "b"), ("MatMul", "b first", "c")]
        inputs, outputs = [tensor("obs", "n", size)], [tensor("actions", "n", len(self.names))]
        constants = {"mean": self.mean, "divisor": self.divisor, "first": self.weights[0], "second": self.weights[1]}
        if self.recurrent:
            nodes += [("Mul", "h_in kept", "d"), ("Add", "c d", "e"), ("Tanh", "e", "h_out"), ("Flatten", "h_out", "f")]
            inputs, outputs = [*inputs, tensor("h_in", 1, "n", 32)], [*outputs, tensor("h_out", 1, "n", 32)]
            constants["kept"] = np.array(0.7)
        else:
            nodes.append(("Tanh", "c", "f"))
        nodes = [
            helper.make_node(kind, given.split(), [made])
            for kind, given, made in [*nodes, ("MatMul", "f second", "actions")]
        ]
        stored = [numpy_helper.from_array(np.asarray(values, np.float32), name) for name, values in constants.items()]
        graph = helper.make_graph(nodes, "policy", inputs, outputs, stored)
        onnx.save(
            helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8),
            self.folder / "policy.onnx",
        )

    def run(self, *mistakes, style=Style(), seed=0, steps=150, pace=1.0, spin=0.5):
        """The log's columns. Its sensors are noisy, and the controller reads the same values that are logged.

        `pace` scales the robot's motion and the noise, and `spin` is its rate of turn.
        """
        random, joints = np.random.default_rng(seed), len(self.names)
        hold = style.rows_per_step
        tick, waiting = DT * (2 if "control_rate" in mistakes else 1) / hold, 40 * hold * bool(style.stand_up)
        count = waiting + (steps + style.late_start) * hold
        time = tick * np.arange(count)

        def waves(size, width):
            return pace * size * np.sin(time[:, None] * random.uniform(3, 12, width) + random.uniform(0, 6, width))

        angles = waves(0.08, 3) + np.outer(random.uniform(0, 6) + spin * time, [0, 0, 1])
        turns = Rotation.from_euler("xyz", angles + random.normal(0, 1e-3, angles.shape))
        commands = random.uniform(-1, 1, (3, 3)) * [[1], [0], [1]]
        log = {
            "time": time + random.normal(0, style.jitter, count),
            "base_quat": np.roll(turns.as_quat(), 1, axis=1),
            "base_ang_vel": waves(0.8, 3) + random.normal([0, 0, spin], 0.02 * pace, (count, 3)),
            "command": commands[3 * np.arange(count) // count],
        }
        controller = _Controller(self, mistakes, turns.as_matrix(), style.clock_ahead)
        pushes, noise = waves(3, joints), pace * random.normal(0, [[[0.002]], [[0.05]], [[0.05]]], (3, count, joints))
        stiffness = self.stiffness * (0.5 if "gains" in mistakes else 1)
        position, speed = self.pose * (0.7 if style.stand_up else 1), np.zeros(joints)
        blank = np.nan if style.stand_up == "nan" else 0.0
        outputs = np.full(len(self.mean), blank), np.full(joints, blank), position
        pending, rows, part = outputs, [], min(tick, 0.02)
        for row in range(count):
            read = position + noise[0, row], speed + noise[1, row]
            if row < waiting:
                outputs = *outputs[:2], self.pose * (0.7 + 0.3 * row / waiting)
            elif (row - waiting) % hold == 0:
                pending = controller.step(row, *read, log["base_ang_vel"][row], log["command"][row])
            if row >= waiting and (row - waiting) % hold == style.latency:
                outputs = pending
            is_in_degrees = "targets_in_degrees" in mistakes and row >= waiting + style.latency
            target = np.radians(outputs[2]) if is_in_degrees else outputs[2]  # Or no robot would be left to log.
            torque = stiffness * (target - position) - self.damping * speed
            rows.append((*read, *outputs, torque + noise[2, row]))
            speed = speed + part * (torque + pushes[row]) / 0.06
            position = position + part * speed
        names = ("joint_pos", "joint_vel", "observations", "actions", "joint_targets", "joint_torques")
        log |= {name: np.array(values) for name, values in zip(names, zip(*rows, strict=True), strict=True)}
        if style.marks_start:
            log["episode_start"] = 1.0 * (np.arange(count) == waiting)
        if not style.has_time:
            del log["time"]
        is_kept = (random.random(count) >= style.dropped) & (np.arange(count) >= style.late_start * hold)
        return {name: values[is_kept] for name, values in log.items()}

    def write(self, path, *mistakes, style=Style(), **options):
        """The same as a CSV file."""
        log = self.run(*mistakes, style=style, **options)
        if style.customary_names:
            log = {CUSTOMARY.get(name, name): values for name, values in log.items()}
        return write_csv(path, log, style.number)


class _Controller:
    def __init__(self, robot, mistakes, turns, clock_ahead):
        self.clock_ahead = clock_ahead
        self.robot, self.mistakes, self.turns, self.frames = robot, mistakes, turns, []
        joints = len(robot.names)
        self.order, self.sign, self.pose = np.arange(joints), np.ones(joints), robot.pose.copy()
        self.fed_back, self.memory, self.weights = np.zeros(joints), np.zeros(32), robot.weights
        mounts = [_MOUNTS[name] for name in mistakes if name in _MOUNTS]
        self.mount = Rotation.from_rotvec(mounts[0] if mounts else [0, 0, 0], degrees=True).as_matrix()
        if "joint_order" in mistakes:
            self.order[:6] = 3, 4, 5, 0, 1, 2
        if "joint_sign" in mistakes:
            self.sign[4] = -1
        if "default_pose" in mistakes:
            self.pose[4] += 0.1
        if "network" in mistakes:
            other = np.random.default_rng(2)
            self.weights = [layer * other.normal(1, 0.15, layer.shape) for layer in robot.weights]

    def step(self, row, position, speed, gyro, command):
        robot, mistakes, turn = self.robot, self.mistakes, self.turns[row]
        if "quaternion_order" in mistakes:
            turn = Rotation.from_quat(np.roll(Rotation.from_matrix(turn).as_quat(), 1)).as_matrix()
        if "velocity_frame" in mistakes:
            gyro = self.turns[row] @ gyro
        if "unexplained" in mistakes:
            gyro = np.tanh(3 * gyro)
        if "gyro_in_degrees" in mistakes:
            gyro = np.degrees(gyro)
        if "speeds_in_rpm" in mistakes:
            speed = speed * 60 / (2 * np.pi)
        cycles = (
            (len(self.frames) + self.clock_ahead)
            * DT
            / (0.8 if "clock_period" in mistakes else PERIOD)
            * ("clock_frozen" not in mistakes)
        )
        clock = np.array([np.sin(2 * np.pi * cycles), np.cos(2 * np.pi * cycles)])
        if robot.terms[-1].get("wave") == "ramp":
            clock = np.round([cycles, cycles + 0.25], 9) % 1
        if np.linalg.norm(command) < robot.terms[-1].get("stops_below", 0) and "clock_runs_on" not in mistakes:
            clock = np.zeros(2)
        self.frames.append(
            [
                0.25 * self.mount.T @ gyro,
                self.mount.T @ turn.T @ [0, 0, -1],
                command,
                self.sign * (position[self.order] - self.pose),
                self.sign * speed[self.order] * (1 if "observation_scale" in mistakes else 0.05),
                self.fed_back,
                clock[::-1] if "clock_swapped" in mistakes else clock,
            ]
        )
        parts = [self._with_history(at, term) for at, term in enumerate(robot.terms)]
        if "observation_order" in mistakes:
            parts[:2] = parts[1], parts[0]
        observations = np.concatenate(parts)
        hidden = (observations - robot.mean) / robot.divisor
        if "normalizer" in mistakes:
            hidden = (hidden - robot.mean) / robot.divisor
        is_remembered = robot.recurrent and "recurrent_state" not in mistakes
        self.memory = np.tanh(hidden @ self.weights[0] + 0.7 * self.memory * is_remembered)
        actions = self.memory @ self.weights[1]
        applied = actions.clip(-0.3, 0.3) if "clipping" in mistakes else actions
        targets = (self.pose + self.sign * SCALE * (0.5 if "action_scale" in mistakes else 1) * applied)[self.order]
        self.fed_back = targets if "targets_fed_back" in mistakes else actions
        return observations, actions, np.degrees(targets) if "targets_in_degrees" in mistakes else targets

    def _with_history(self, at, term):
        has_zeros = (term.get("history_start") == "zeros") != ("history_start" in self.mistakes)
        frames = []
        for lag in term.get("lags", range(term["history"])[::-1]):
            is_early = lag >= len(self.frames)
            frame = self.frames[0 if is_early else -1 - lag][at][term.get("components", slice(None))]
            frames.append(0 * frame if is_early and has_zeros else frame.clip(*term.get("scaled_clip", (-1e9, 1e9))))
        return np.concatenate(frames[::-1] if "history_order" in self.mistakes else frames)


def _plain(value):
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


def header(log):
    return ",".join(
        name if values.ndim == 1 else ",".join(f"{name}_{at}" for at in range(values.shape[1]))
        for name, values in log.items()
    )


def write_csv(path, log, number="%.6f"):
    np.savetxt(path, np.column_stack(list(log.values())), number, ",", header=header(log), comments="")
    return path
