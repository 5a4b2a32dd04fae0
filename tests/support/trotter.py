"""A small quadruped of our own as MJCF or URDF, with a scripted trot and a config in unitree_rl_gym's format."""

import warnings
from types import SimpleNamespace

import torch
import yaml

LEGS = {"FL": (0.18, 0.11), "FR": (0.18, -0.11), "RL": (-0.18, 0.11), "RR": (-0.18, -0.11)}
PARTS = {"hip": "1 0 0", "thigh": "0 1 0", "knee": "0 1 0"}
JOINTS = [f"{leg}_{part}" for leg in LEGS for part in PARTS]
CONFIG = {
    "policy_path": "policy.pt",
    "xml_path": "robot.xml",
    "simulation_duration": 60.0,
    "simulation_dt": 0.005,
    "control_decimation": 4,
    "kps": [80.0] * 12,
    "kds": [1.5] * 12,
    "default_angles": [0.0, 0.8, -1.6] * 4,
    "ang_vel_scale": 0.25,
    "dof_pos_scale": 1.0,
    "dof_vel_scale": 0.05,
    "action_scale": 0.25,
    "cmd_scale": [2.0, 2.0, 0.25],
    "num_actions": 12,
    "num_obs": 47,
    "cmd_init": [0.5, 0, 0],
}
GENTLE = ["commands.lin_vel_x=[0.25,0.4]", "commands.lin_vel_y=[-0.1,0.1]", "episode_length_s=3", "physics.threads=1"]
_LINKS = {"hip": (0.3, 0.0), "thigh": (0.5, -0.1), "knee": (0.15, -0.1)}  # The mass, and the height of its centre.


class Trot(torch.nn.Module):
    """Swings each foot by the command, twice in each turn of the clock, and leans against any tilt."""

    def __init__(self):
        super().__init__()
        self.register_buffer("places", torch.tensor(list(LEGS.values())))
        self.register_buffer("pairs", torch.tensor([1.0, -1, -1, 1]))

    def forward(self, observations):
        x, y = self.places[:, 0], self.places[:, 1]
        gravity, command = observations[:, 3:6], observations[:, 6:9] / torch.tensor([2.0, 2.0, 0.25])
        sine, cosine = observations[:, 45:46], observations[:, 46:47]
        tilt = 0.4 * gravity[:, :2] + 0.7 * torch.stack([observations[:, 1], -observations[:, 0]], dim=1)
        lift = 0.3 * torch.relu(2 * sine * cosine * self.pairs) - tilt[:, :1] * x - tilt[:, 1:] * y
        stride = 0.25 * torch.asin((cosine * cosine - sine * sine).clamp(-0.99, 0.99)) * self.pairs
        forward, sideways = command[:, :1] - command[:, 2:] * y, command[:, 1:2] + command[:, 2:] * x
        return torch.stack([-stride * sideways, stride * forward + lift / 2 + 0.1, -lift], dim=2).flatten(1) / 0.25


def mjcf(armature=0.01, ground='<geom type="plane" size="0 0 1"/>', motors=True, legs=LEGS, assets="", looks=""):
    def limb(leg, parts):
        if not parts:
            return '<geom type="sphere" size="0.02" pos="0 0 -0.2" mass="0"/>'
        part, (mass, centre) = parts[0], _LINKS[parts[0]]
        position = {"hip": "{} {} 0".format(*LEGS[leg]), "thigh": "0 0 0", "knee": "0 0 -0.2"}[part]
        return f"""<body name="{leg}_{part}_link" pos="{position}">
            <inertial pos="0 0 {centre}" mass="{mass}" diaginertia="{mass / 300} {mass / 300} {mass / 1000}"/>
            <joint name="{leg}_{part}" axis="{PARTS[part]}" range="-2.7 2.7" armature="{armature}"/>
            {limb(leg, parts[1:])}</body>"""

    actuators = "".join(f'<motor joint="{leg}_{part}" ctrlrange="-20 20"/>' for leg in legs for part in PARTS)
    return f"""<mujoco><compiler angle="radian"/><asset>{assets}</asset><worldbody>{ground}
        <body name="trunk" pos="0 0 0.4"><freejoint/>
        <inertial pos="0 0 0" mass="6" diaginertia="0.03 0.09 0.1"/><geom type="box" size="0.2 0.08 0.04"/>{looks}
        {"".join(limb(leg, list(PARTS)) for leg in legs)}</body></worldbody>
        <actuator>{actuators if motors else ""}</actuator></mujoco>"""


def urdf():
    """The same robot, with no armature, and with a visual mesh that is not there."""

    def link(name, mass, centre, inertia, shapes=""):
        return f"""<link name="{name}"><inertial><origin xyz="0 0 {centre}"/><mass value="{mass}"/>
            <inertia ixx="{inertia[0]}" iyy="{inertia[1]}" izz="{inertia[2]}" ixy="0" ixz="0" iyz="0"/></inertial>
            {shapes}</link>"""

    shell = """<collision><geometry><box size="0.4 0.16 0.08"/></geometry></collision>
        <visual><geometry><mesh filename="package://trotter/meshes/trunk.dae"/></geometry></visual>"""
    foot = '<collision><origin xyz="0 0 -0.2"/><geometry><sphere radius="0.02"/></geometry></collision>'
    parts = [link("trunk", 6, 0, (0.03, 0.09, 0.1), shell)]
    for leg, (x, y) in LEGS.items():
        parent = "trunk"
        for (part, axis), origin in zip(PARTS.items(), (f"{x} {y} 0", "0 0 0", "0 0 -0.2"), strict=True):
            (mass, centre), name = _LINKS[part], f"{leg}_{part}_link"
            parts.append(link(name, mass, centre, (mass / 300, mass / 300, mass / 1000), foot * (part == "knee")))
            parts.append(
                f"""<joint name="{leg}_{part}" type="revolute"><parent link="{parent}"/><child link="{name}"/>
                <origin xyz="{origin}"/><axis xyz="{axis}"/><limit lower="-2.7" upper="2.7" effort="20" velocity="30"/>
                </joint>"""
            )
            parent = name
    return f'<robot name="trotter">{"".join(parts)}</robot>'


def write_trotter(folder, model=None, **config):
    """The three files, and the flags that name two of them."""
    folder.mkdir(parents=True, exist_ok=True)
    model = model or mjcf()
    robot = folder / ("robot.urdf" if model.startswith("<robot") else "robot.xml")
    robot.write_text(model)
    (folder / "config.yaml").write_text(yaml.safe_dump({**CONFIG, **config}))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.jit.script(Trot()).save(str(folder / "policy.pt"))
    flags = {"robot": str(robot), "controller": str(folder / "config.yaml")}
    words = ["--checkpoint", folder / "policy.pt", "--robot", robot, "--controller", folder / "config.yaml"]
    return SimpleNamespace(policy=folder / "policy.pt", flags=flags, words=words, **flags)
