"""What it takes to cut soil: the fundamental equation of earthmoving, for a plane wedge ahead of a flat blade.

Everything is in SI units and radians, and broadcasts.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from stepgauge.sims.builtin.arrays import Floats


class Soil(NamedTuple):
    """A soil's strength, and its grip on steel."""

    cohesion: Floats
    adhesion: Floats
    friction_angle: Floats
    tool_friction_angle: Floats
    unit_weight: Floats


class Cut(NamedTuple):
    """The soil's load on a blade, for each metre of its width."""

    force: Floats
    """Pressure and friction together, at the tool friction angle to the blade's normal. Adhesion comes on top."""
    draft: Floats
    """The whole load's horizontal part, against the travel."""
    down: Floats
    """The whole load's vertical part."""
    failure_angle: Floats
    """Between the surface and the plane on which the wedge slides."""


def cut(soil: Soil, depth: Floats, rake: Floats, surcharge: Floats | float = 0.0) -> Cut:
    """The load at which the weakest wedge gives way.

    With t the cotangent of the failure angle, the wedge's balance of forces is a quadratic in t over a line in t.
    That has one minimum on the physical side of its pole, which is found exactly, without a search.

    Args:
        soil: It needs some cohesion, or some friction and weight.
        depth: Of the edge below the surface.
        rake: Between the blade and the surface. With both friction angles it must sum to less than pi.
        surcharge: The pressure on the surface.
    """
    phi, lean = soil.friction_angle, rake + soil.tool_friction_angle
    cot_rake, tan_phi = 1 / np.tan(rake), np.tan(phi)
    weight = soil.unit_weight * depth / 2 + surcharge
    cos_lean, sin_lean = np.cos(lean), np.sin(lean)

    # force / depth = (a t^2 + b t + c) / (slope (t - pole))
    a = weight * tan_phi + soil.cohesion
    b = weight * (1 + cot_rake * tan_phi) + soil.adhesion * (tan_phi - cot_rake)
    c = weight * cot_rake + soil.cohesion + soil.adhesion * (1 + cot_rake * tan_phi)
    slope = sin_lean + cos_lean * tan_phi
    pole = (sin_lean * tan_phi - cos_lean) / slope
    at_pole = (a * pole + b) * pole + c
    best = pole + np.sqrt(np.divide(at_pole, a, out=np.ones_like(at_pole), where=a > 0))
    force = depth * (2 * a * best + b) / slope  # At a ratio's minimum, it equals the ratio of the derivatives.

    stuck = soil.adhesion * depth
    return Cut(force, force * sin_lean + stuck * cot_rake, force * cos_lean - stuck, np.arctan2(1, best))


def passive_thrust(soil: Soil, depth: Floats) -> Floats:
    """Rankine's load on each metre of a smooth upright wall, such as the side of a bucket."""
    root = np.tan(np.pi / 4 + soil.friction_angle / 2)
    thrust: Floats = depth * root * (soil.unit_weight * depth * root / 2 + 2 * soil.cohesion)
    return thrust
