"""PhysX's tensor views, over a few lines of torch. Quaternions are (x, y, z, w), as in PhysX."""

import re
from types import SimpleNamespace

import torch

from isaacsim import stage
from isaacsim.modules import Anything

GRAVITY = 9.81
LEGS = ("FL", "FR", "RL", "RR")
UPRIGHT = (0.0, 0, 0, 0, 0, 0, 1)


class ArticulationView:
    """Keeps whatever is set, by the name of its setter. Every link weighs 1 kg and moves with the root."""

    _backend, max_fixed_tendons, max_spatial_tendons = True, 0, 0
    joints = links = ()
    fixed_base, joint_range = False, (-1e3, 1e3)

    def __init__(self, count):
        joints, links = len(self.joints), len(self.links)
        self.count, self.max_shapes, self.link_paths = count, links, [[f"/Robot/{name}" for name in self.links]]
        self.shared_metatype = SimpleNamespace(
            dof_count=joints, dof_names=self.joints, link_count=links, link_names=self.links, fixed_base=self.fixed_base
        )
        zeros = "positions velocities position_targets velocity_targets actuation_forces stiffnesses dampings armatures"
        one_env = {
            **{f"dof_{name}": [0.0] * joints for name in (*zeros.split(), "friction_coefficients")},
            "dof_friction_properties": [[0.0] * 3] * joints,
            "dof_limits": [self.joint_range] * joints,
            "dof_max_velocities": [1e3] * joints,
            "dof_max_forces": [1e3] * joints,
            "masses": [1.0] * links,
            "inertias": [[1.0, 0, 0, 0, 1, 0, 0, 0, 1]] * links,
            "coms": [UPRIGHT] * links,
            "material_properties": [[1.0, 1, 0]] * links,
            "root_transforms": UPRIGHT,
            "root_velocities": [0.0] * 6,
        }
        self.state = {name: torch.tensor([values] * count) for name, values in one_env.items()}

    def __getattr__(self, method):
        verb, _, name = method.partition("_")
        if name not in self.state:
            raise AttributeError(method)

        def put(data, indices):
            self.state[name][indices] = data[indices]

        return put if verb == "set" else self.state[name].clone

    def get_link_transforms(self):
        return self.state["root_transforms"][:, None].repeat(1, len(self.links), 1)

    def get_link_velocities(self):
        return self.state["root_velocities"][:, None].repeat(1, len(self.links), 1)

    def get_link_accelerations(self):
        return torch.zeros(self.count, len(self.links), 6)

    def apply_forces_and_torques_at_position(self, **wrenches):
        pass

    def step(self, dt):
        s = SimpleNamespace(**self.state)
        drive = s.dof_stiffnesses * (s.dof_position_targets - s.dof_positions)
        drive += s.dof_dampings * (s.dof_velocity_targets - s.dof_velocities)
        s.dof_velocities += dt * self.accelerations(drive + s.dof_actuation_forces, s.dof_positions, s.dof_velocities)
        s.dof_positions += dt * s.dof_velocities
        if not self.fixed_base:
            push = 50 * s.dof_actuation_forces[:, :2] - 20 * s.material_properties[:, :1, 1] * s.root_velocities[:, :2]
            s.root_velocities[:, :2] += dt * push / s.masses.sum(dim=1, keepdim=True)
            s.root_transforms[:, :2] += dt * s.root_velocities[:, :2]


class Cartpole(ArticulationView):
    """The true equations of the cartpole in `fixtures/isaaclab-assets`: 1 kg each, and a pole 1 m long."""

    joints, links, fixed_base = ("slider_to_cart", "cart_to_pole"), ("slider", "cart", "pole"), True

    def accelerations(self, forces, positions, velocities):
        sin, cos, arm = positions[:, 1].sin(), positions[:, 1].cos(), 0.5
        push = forces[:, 0] - arm * sin * velocities[:, 1] ** 2
        turn = forces[:, 1] + GRAVITY * arm * sin
        mass, inertia, coupling = 2.0, 0.084 + arm**2, -arm * cos
        solved = torch.stack([inertia * push - coupling * turn, mass * turn - coupling * push], dim=1)
        return solved / (mass * inertia - coupling**2)[:, None]


class Go2(ArticulationView):
    """The names of Unitree's Go2 on a body that glides with its feet on the ground. Each joint is a flywheel.

    Two of the joints' torques also push the body, against a drag that grows with its friction.
    """

    joints = tuple(f"{leg}_{part}_joint" for part in ("hip", "thigh", "calf") for leg in LEGS)
    links = ("base", *(f"{leg}_{part}" for part in ("hip", "thigh", "calf", "foot") for leg in LEGS))
    joint_range = -1.7, 1.2

    def accelerations(self, forces, positions, velocities):
        return forces / 0.05


class DoublePendulum(ArticulationView):
    joints, fixed_base = ("slider_to_cart", "cart_to_pole", "pole_to_pendulum"), True
    links = ("slider", "cart", "pole", "pendulum")

    def accelerations(self, forces, positions, velocities):
        return forces


ROBOTS = {"cartpole.usd": Cartpole, "cart_double_pendulum.usd": DoublePendulum, "go2.usd": Go2}


class World:
    """The `SimulationView`."""

    def __init__(self):
        self.device, self.robots, self._backend = "cpu", [], Anything()
        self.gravity = 0.0, 0.0, -GRAVITY

    def get_gravity(self):
        return self.gravity

    def set_gravity(self, gravity):
        self.gravity = gravity

    def create_articulation_view(self, pattern):
        prims = _matching(pattern)
        self.robots.append(prims[0].asset(len(prims)))
        return self.robots[-1]

    def create_rigid_body_view(self, pattern):
        paths = [prim.path for prim in _matching(pattern)]
        return SimpleNamespace(count=len(paths), prim_paths=paths, max_shapes=1)

    def create_rigid_contact_view(self, pattern, **options):
        forces = torch.tensor([(0.0, 0.0, 40.0 * prim.path.endswith("foot")) for prim in _matching(pattern)])
        return SimpleNamespace(get_net_contact_forces=lambda dt: forces)

    def update_articulations_kinematic(self):
        pass


def _matching(pattern):
    return [prim for prim in stage.current.Traverse() if re.fullmatch(pattern.replace("*", "[^/]*"), prim.path)]


world = World()
