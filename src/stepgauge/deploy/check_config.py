"""Comparing what a controller's config states with the bundle's manifest."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from stepgauge.deploy import pipeline
from stepgauge.deploy.bundle import Bundle
from stepgauge.deploy.configs import CLIPS, PER_JOINT, Settings
from stepgauge.deploy.findings import (
    NEWEST_FIRST,
    UNEXPLAINED,
    Mistake,
    Verification,
    layout_mistake,
    listed,
    order_text,
    rate_mistake,
    spans,
)
from stepgauge.deploy.manifest import Manifest, ObservationTerm, limits
from stepgauge.deploy.pipeline import Floats
from stepgauge.deploy.values import (
    as_numbers,
    clips_otherwise,
    compare_values,
    is_rounding,
    order_that_fits,
    wrong_places,
)

_SOURCES = {
    "base_lin_vel": r"(base_)?lin_vel",
    "base_ang_vel": r"(base_)?ang_vel(_body|_world)?",
    "projected_gravity": r"projected_gravity|gravity_vec",
    "command": r"(\w+_)?commands?",
    "joint_pos": r"(joint|dof)_pos(_rel)?",
    "joint_vel": r"(joint|dof)_vel(_rel)?",
    "last_action": r"(last_)?actions?",
}
"""What other projects call the terms."""
_PLACE = "the config"


def check_config(bundle: Bundle, settings: Settings, found: Verification) -> None:
    """Add to `found` all that the config states, and all that it does not."""
    manifest, stated, unstated = bundle.manifest, [], []
    if settings.control_dt is None or manifest.control_dt is None:
        unstated.append("the control rate")
    else:
        stated.append("the control rate")
        if not float(settings.control_dt) > 0:
            raise ValueError(f"the control period is {settings.control_dt}")
        if not is_rounding(float(settings.control_dt), manifest.control_dt, 9):
            found.add("config", _PLACE, rate_mistake(float(settings.control_dt), manifest.control_dt))
    if manifest.joint_names:
        found.add("config", _PLACE, *_joint_mistakes(bundle, settings, found))
        (stated if _named_order(manifest, settings) else unstated).append("the joints' names")
        (stated if settings.controls else unstated).append("the kind of control")
        for key in (*PER_JOINT[: 5 + any(manifest.action_smoothing)], *CLIPS):
            if settings.joints.get(key) is not None:
                stated.append(key)
            elif key not in settings.joints and (key in PER_JOINT or np.isfinite(limits(getattr(manifest, key))).any()):
                unstated.append(key)
    if settings.terms is None:
        unstated.append("the observations")
    else:
        stated.append("the observations' order")
        _check_terms(bundle, settings.terms, found)
        for key, what in (("scale", "the observations' scales"), ("lags", "the observations' history")):
            (stated if all(key in term for term in settings.terms) else unstated).append(what)
        if any("base_quat" in pipeline.SOURCES.get(term.source, ()) for term in manifest.observations):
            unstated.append("the order of the IMU's quaternion")
    if settings.normalizer is not None:
        own = manifest.normalizer.to_json() if manifest.normalizer else {}
        given = {key: np.array(values, dtype=float) for key, values in dict(settings.normalizer).items()}
        if given.keys() != own.keys() or any(
            len(given[k]) != len(own[k]) or wrong_places(given[k], own[k], 3) for k in own
        ):
            found.add("config", _PLACE, Mistake("normalizer", "the normaliser is not the one in the bundle's graph"))
    elif manifest.normalizer:
        unstated.append("the normaliser")
    found.checked.append(f"The config ({settings.format}) states {', '.join(stated) or 'nothing to compare'}.")
    found.unchecked += [f"The {what.removeprefix('the ')}: the config does not state it." for what in unstated]
    found.unchecked += settings.notes + [
        f"The {name}: the bundle does not describe it." for name in manifest.undescribed
    ]
    if idle := [
        name for name in manifest.robot.joint_names if name not in manifest.joint_names and manifest.joint_names
    ]:
        found.unchecked.append(f"The settings of {listed(idle)}, which the policy does not drive.")


def _named_order(manifest: Manifest, settings: Settings) -> list[int] | None:
    """The bundle's index of each of the config's joints, if the config calls them by the same names."""
    own, theirs = (
        [name.lower().removesuffix("_joint") for name in names]
        for names in (manifest.joint_names, settings.joint_names or ())
    )
    return (
        [own.index(name) for name in theirs] if theirs and set(theirs) <= set(own) and len(theirs) == len(own) else None
    )


def _joint_mistakes(bundle: Bundle, settings: Settings, found: Verification) -> Iterator[Mistake]:
    manifest, names = bundle.manifest, bundle.manifest.joint_names
    arrays = {key: as_numbers(key, values) for key, values in settings.joints.items() if values is not None}
    sizes = {"joint_names": len(settings.joint_names or names)} | {
        key: len(one) for key, one in arrays.items() if one.ndim
    }
    if odd := [f"{key} has {size}" for key, size in sizes.items() if size != len(names)]:
        yield Mistake("joint_order", f"the policy drives {len(names)} joints, and {listed(odd)}")
        return
    given = {key: np.broadcast_to(one, len(names)) for key, one in arrays.items() if key in PER_JOINT}
    right = {key: np.array(getattr(manifest, key), dtype=float) for key in given}
    controls = settings.controls or manifest.controls
    if other := [at for at, (a, b) in enumerate(zip(controls, manifest.controls, strict=False)) if a != b]:
        kinds = f"{controls[other[0]]} control, and not {manifest.controls[other[0]]}"
        yield Mistake("control_mode", f"joints {spans(other)} are under {kinds}")
    if blank := [key for key in given if (np.isnan(given[key]) & ~np.isnan(right[key]).any()).any()]:
        raise ValueError(f"{blank[0]} is not a list of numbers")
    order, identity = _named_order(manifest, settings), list(range(len(names)))
    if order is None and (strangers := [name for name in settings.joint_names or () if name not in names]):
        if len(strangers) < len(names) and (
            len(strangers) <= len(names) / 2 or set(strangers) <= set(manifest.robot.joint_names)
        ):
            yield Mistake("joint_order", f"the joints include {listed(strangers)}, which the policy does not drive")
        else:
            found.unchecked.append(
                f"The order of the joints: the config has other names for them, such as {strangers[0]}."
            )
    if order and order != identity:
        yield Mistake("joint_order", order_text(order))
    # A list may have been reordered along with the names, or left as it was.
    off = [
        key
        for key in given
        if all(compare_values(key, names, given[key], right[key][one]) for one in (identity, order or identity))
    ]
    if off and (shuffle := order_that_fits({key: given[key] for key in off}, right)) and (len(off) > 1 or not order):
        yield Mistake("joint_order", f"going by {listed(off)}, {order_text(shuffle)}")
        off = []
    for key in off:
        options = [
            compare_values(key, [names[at] for at in one], given[key], right[key][one])
            for one in (identity, order or identity)
        ]
        yield from min(options, key=lambda mistakes: len(mistakes[0].cause))
    actions = bundle.reference["actions"]
    inputs = {
        "action_clip": actions[:, manifest.driving_actions],
        "target_clip": pipeline.build_targets(manifest, actions),
    }
    for key in (key for key in CLIPS if key in arrays):
        if all(
            clips_otherwise(arrays[key], np.array(getattr(manifest, key), dtype=float)[one], inputs[key][:, one])
            for one in (identity, order or identity)
        ):
            yield Mistake("clipping", f"the bounds are not the bundle's {key}")


def _check_terms(bundle: Bundle, stated: Sequence[Mapping[str, Any]], found: Verification) -> None:
    terms = bundle.manifest.observations
    matched: list[int | None] = []
    for given in stated:
        free = [at for at in range(len(terms)) if at not in matched]
        named = [at for at in free if terms[at].name == given["name"]]
        alike = [at for at in free if re.fullmatch(_SOURCES.get(terms[at].source, "$^"), given["name"])]
        matched.append(next(iter(named or alike), None))
    for place in (place for place, at in enumerate(matched) if at is None):
        if (
            len(stated) == len(terms)
            and place not in matched
            and not any(re.fullmatch(one, stated[place]["name"]) for one in _SOURCES.values())
        ):
            matched[place] = place
            found.unchecked.append(f"Whether the config's {stated[place]['name']} is the bundle's {terms[place].name}.")
    if any(term.source == "undescribed" and term.name == term.group for term in terms) and None in matched:
        found.unchecked.append("The observations: the bundle does not describe their terms.")
        return
    if matched != list(range(len(terms))):
        theirs, own = ", ".join(term["name"] for term in stated), ", ".join(term.name for term in terms)
        found.add(
            "config", _PLACE, Mistake("observation_order", f"the observations are {theirs}, and the bundle's are {own}")
        )
    places = pipeline.layout(terms)
    for given, at in zip(stated, matched, strict=True):
        if at is not None:
            values = bundle.reference["observations"][:, places[at][-1]]
            for mistake in _term_mistakes(terms[at], given, values, len(terms) > 1):
                is_shared = mistake.kind in ("history_order", "default_pose")
                found.add("config", _PLACE if is_shared else f"the config's {given['name']}", mistake)


def _term_mistakes(
    term: ObservationTerm, given: Mapping[str, Any], values: Floats, has_others: bool
) -> Iterator[Mistake]:
    """`values` are those of the term's latest frame in the reference trace."""
    names, scale = (
        term.joints or [f"element {at}" for at in range(term.width)],
        np.array(term.scale or [1.0] * term.width),
    )
    lags, right = list(given.get("lags", range(term.history)[::-1])), list(range(term.history))[::-1]
    if len(lags) != term.history:
        yield Mistake("history_order", f"the history's length is {len(lags)}, and the bundle's is {term.history}")
    elif lags != right:
        other = Mistake("history_order", f"the history's frames have the ages {lags}, and the bundle's have {right}")
        yield NEWEST_FIRST if lags == right[::-1] else other
    if len(lags) == term.history > 1 and has_others and given.get("interleaved", term.interleaved) != term.interleaved:
        yield layout_mistake(term.interleaved)
    factors = as_numbers("scale", given.get("scale", scale))
    if (factors.ndim and len(factors) != term.width) or (
        len(lags) == term.history and given.get("size", term.size) != term.size
    ):
        yield Mistake("observation_order", f"the term's size is not the bundle's {term.size}")
        return
    yield from compare_values("scale", names, np.broadcast_to(factors, term.width), scale)
    if (joints := given.get("joints")) and joints != term.joints:
        is_shuffled = sorted(joints) == sorted(term.joints or ())
        cause = order_text([names.index(name) for name in joints]) if is_shuffled else "the joints are not the bundle's"
        yield Mistake("joint_order", cause)
    elif "source" in given and (given.get("offset") or term.offset):
        zeros = [0.0] * term.width
        yield from compare_values("default_joint_pos", names, given.get("offset") or zeros, term.offset or zeros)
    if given.get("quaternion_order", term.quaternion_order) != term.quaternion_order:
        yield Mistake(
            "quaternion_order", f"the order is {given['quaternion_order']}, and the bundle's is {term.quaternion_order}"
        )
    for key, unmoved in (("mount_pos", [0, 0, 0]), ("mount_quat", [1, 0, 0, 0])) if "source" in given else ():
        if wrong_places(given.get(key) or unmoved, getattr(term, key) or unmoved, 3):
            yield Mistake("velocity_frame", f"the IMU's {key} is not the bundle's")
    if given.get("source", term.source) != term.source:
        kind = "velocity_frame" if str(given["source"])[-8:] == term.source[-8:] else UNEXPLAINED
        yield Mistake(kind, f"the source is {given['source']}, and the bundle's is {term.source}")
    if ("clip" in given and clips_otherwise(given["clip"], term.clip, values / np.where(scale, scale, 1))) or (
        "scaled_clip" in given and clips_otherwise(given["scaled_clip"], None, values)
    ):
        yield Mistake("clipping", "the bounds are not the bundle's")
