"""What makes a task the task that it is, read from an env config of Isaac Lab or mjlab.

That is its robots and objects, its terrain, and which terms it has. Weights, ranges and gains are what runs tune.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Any

from stepgauge.base.trees import canonical_text, lookup

Config = Mapping[str, Any]

_TERM_SECTIONS = ("rewards", "terminations", "commands")
_ACTION_KEYS = (
    "class_type",
    "joint_names",
    "actuator_names",
    "controller.command_type",
    "controller.use_relative_mode",
)
_LOOSE_OBJECTS = ("RigidObject", "DeformableObject")
_RENAMED_ROBOTS = {"panda_instanceable": "franka_panda"}
"""The file that Isaac Lab 3 has for the same robot."""
_FRAMEWORK_KEYS = {
    *("class_type", "compute_final_obs", "log_dir", "num_rerenders_on_reset", "video_recorders", "wait_for_textures"),
    *("viewer", "sim", "ui_window_class_type", "seed", "decimation", "is_finite_horizon", "episode_length_s", "scene"),
    *("events", "observation_space", "num_observations", "state_space", "num_states", "observation_noise_model"),
    *("action_space", "num_actions", "action_noise_model", "rerender_on_reset", "xr"),
}
"""What every direct env's config has, in one release or another."""
_MIN_OVERLAP = 0.6
"""The share of terms that a run and its task still have in common after the task has changed."""


@dataclass(frozen=True)
class Identity:
    """The parts of an env config that a run cannot tune without becoming another task.

    Attributes:
        robots: The name of each articulation's model file, or of the function that makes it.
        objects: The same for the loose objects in its scene, such as a cube to lift.
        terrain: "plane", "generator" or "usd".
        observations: The actor's terms in order, each with its function's name. For a direct env, its space.
        actions: Each term's class and joints. For a direct env, its space.
        terms: Its rewards, terminations and commands, as `rewards.name`. For a direct env, its own settings' names.
        switched_off: The terms and observations that are there, but set to None.
        has_engines: Whether it is of Isaac Lab 3, which renamed the terms of some tasks.
    """

    robots: tuple[str, ...]
    objects: tuple[str, ...]
    terrain: str
    observations: Mapping[str, str]
    actions: Mapping[str, str]
    terms: frozenset[str]
    switched_off: frozenset[str]
    has_engines: bool


def simulator_name(config: Config) -> str | None:
    """The simulator that saved an env config, if it is Isaac Lab or mjlab."""
    if isinstance(lookup(config, "scene.entities"), Mapping) and lookup(config, "sim.mujoco"):
        return "mjlab"
    if lookup(config, "sim.dt") and "ui_window_class_type" in config and isinstance(config.get("scene"), Mapping):
        return "isaaclab"
    return None


def identity_of(config: Config) -> Identity:
    """The identity of a saved or a registered config."""
    entities = _section(config, "scene.entities")
    places = {**config, **_section(config, "scene"), **entities}
    robots = {name: part for name, part in places.items() if lookup(part, "actuators") or lookup(part, "articulation")}
    objects = [
        part
        for name, part in places.items()
        if name not in robots and (name in entities or _short(lookup(part, "class_type")) in _LOOSE_OBJECTS)
    ]
    terrain = next(filter(None, (lookup(part, "terrain_type") for part in places.values())), "plane")
    if "actions" in config:
        group = next((name for name in ("policy", "actor") if _section(config, f"observations.{name}")), "")
        seen = _section(config, f"observations.{group}.terms") or _section(config, f"observations.{group}")
        observations = {f"observations.{name}": term for name, term in seen.items()}
        sections = {f"{part}.{name}": term for part in _TERM_SECTIONS for name, term in _section(config, part).items()}
        switched_off = {name for name, term in (observations | sections).items() if term is None}
        inputs = {name: _short(term["func"]) for name, term in observations.items() if lookup(term, "func")}
        outputs = {name: _action(term) for name, term in _section(config, "actions").items() if term}
        terms = sections.keys() - switched_off
    else:
        inputs, outputs = (
            {"space": canonical_text(config.get(f"{end}_space", config.get(f"{end}_spaces")))}
            for end in ("observation", "action")
        )
        assets = {name for name, part in config.items() if lookup(part, "prim_path")}  # 3.0 has them in the scene.
        terms, switched_off = config.keys() - _FRAMEWORK_KEYS - assets, set()
    return Identity(
        robots=tuple(sorted(map(_model, robots.values()))),
        objects=tuple(sorted(map(_model, objects))),
        terrain=str(terrain),
        observations=inputs,
        actions=outputs,
        terms=frozenset(terms),
        switched_off=frozenset(switched_off),
        has_engines="physics" in _section(config, "sim"),
    )


def objections(run: Identity, task: Identity) -> list[str]:
    """The ways in which a task cannot be the one that a run trained on, whatever else they share."""
    robots = run.robots
    if task.has_engines and not run.has_engines:
        robots = tuple(sorted(_RENAMED_ROBOTS.get(robot, robot) for robot in robots))
    observed = [term for term in task.observations.items() if term[0] not in run.switched_off]
    same = {
        "another robot": task.robots in (run.robots, robots),
        "other objects": task.objects == run.objects,
        "another terrain": task.terrain == run.terrain,
        "other observations": observed == list(run.observations.items()),
        "other actions": list(task.actions.items()) == list(run.actions.items()),
    }
    return [objection for objection, is_same in same.items() if not is_same]


def has_same_terms(run: Identity, task: Identity) -> bool:
    """Whether a run has just the task's terms, less those that it switched off."""
    return run.terms == task.terms - run.switched_off


def may_have_changed(run: Identity, task: Identity, same_experiment: bool) -> bool:
    """Whether a task with other terms may still be the run's, in a later release.

    Tasks gain terms. A term that only the run has marks a lab's own task, unless Isaac Lab 3 dropped it since.
    """
    was_ported = task.has_engines and not run.has_engines and same_experiment
    return overlap(run, task) >= _MIN_OVERLAP and (run.terms <= task.terms or was_ported)


def overlap(run: Identity, task: Identity) -> float:
    """The share of all their terms that both have."""
    terms = task.terms - run.switched_off
    return len(run.terms & terms) / max(len(run.terms | terms), 1)


def settings_of(tree: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Each setting's dotted key, and its value as text. A path counts from its last folder, as machines differ."""
    if isinstance(tree, Mapping) and tree:
        for name, child in tree.items():
            yield from settings_of(child, f"{key}.{name}")
    elif isinstance(tree, list) and any(isinstance(item, Mapping) for item in tree):
        yield from settings_of(dict(enumerate(tree)), key)
    elif isinstance(tree, str):
        yield key, "/".join(PureWindowsPath(tree).parts[-2:])
    else:
        yield key, canonical_text(tree)


def _section(config: Config, key: str) -> Config:
    section = lookup(config, key)
    return section if isinstance(section, Mapping) else {}


def _model(asset: Config) -> str:
    if file := lookup(asset, "spawn.usd_path") or lookup(asset, "spawn.asset_path"):
        return PureWindowsPath(str(file)).stem  # Which takes either kind of slash.
    return canonical_text(asset.get("spec_fn") or _short(lookup(asset, "spawn.func")))


def _action(term: Any) -> str:
    values = {key: lookup(term, key) for key in _ACTION_KEYS}
    return canonical_text({**values, "class_type": _short(values["class_type"])})


def _short(reference: object) -> str:
    """A function's or a class's own name. Its module moves between releases."""
    return str(reference).replace(":", ".").rpartition(".")[2]
