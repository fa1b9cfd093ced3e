"""Road users and clutter, each standing at the origin and facing +x."""

import math
from dataclasses import dataclass

from numpy.random import Generator

from pointsparse.data.simulator.solids import BOX, CYLINDER, ELLIPSOID, Solid


@dataclass(frozen=True)
class Thing:
    label: str | None  # None for clutter
    size: tuple[float, float, float]  # of its box, or of the ground that clutter takes up
    solids: list[Solid]


def car(rng: Generator) -> Thing:
    """A low bonnet and a raked windscreen in front; the cabin sits towards the rear."""
    length, width, height = rng.uniform(3.4, 4.7), rng.uniform(1.5, 1.8), rng.uniform(1.4, 1.7)
    sill, bonnet, waist = 0.2, 0.48 * height, 0.62 * height
    # Labels are drawn a little loosely, so noisy returns stay inside them.
    front, rear, across = length / 2 - 0.04, 0.04 - length / 2, width - 0.08
    dash, cabin = 0.22 * length, (rear + length * rng.uniform(0.02, 0.18), 0.06 * length)
    rake, pane = dash - cabin[1], height - waist
    body = [
        _block((rear, dash), across, (sill, waist)),
        _block((dash, front - 0.15), across, (sill, bonnet)),
        Solid(CYLINDER, front - 0.2, 0, (sill + bonnet) / 2, 0.4, across, bonnet - sill),
        _block(cabin, 0.8 * across, (height - 0.1, height - 0.02)),
    ]
    windscreen = (0.03, 0.85 * across, 0.95 * math.hypot(rake, pane))
    glass = [
        _block(cabin, 0.85 * across, (waist, height - 0.1)),
        Solid(BOX, dash - rake / 2, 0, waist + pane / 2, *windscreen, 0, -math.atan2(rake, pane)),
    ]
    solids = _coat(body, rng.uniform(0.02, 0.6)) + _coat(glass, 0.05, rng.uniform(0.3, 0.7))
    solids += [Solid(BOX, rear, 0, 0.45 * height, 0.02, 0.5, 0.12, reflectance=0.9)]  # number plate
    solids += [
        Solid(ELLIPSOID, x * length, y * (across - 0.2), 0.31, 0.62, 0.22, 0.62, reflectance=0.03)
        for x in (-0.3, 0.3)
        for y in (-0.5, 0.5)
    ]
    return Thing("Car", (length, width, height), solids)


def pedestrian(rng: Generator) -> Thing:
    """Mid-stride, leaning forward, with the forearms in front and a bag on the back."""
    height, width, stride = rng.uniform(1.55, 1.9), rng.uniform(0.55, 0.7), rng.uniform(0.1, 0.35)
    hip, cloth = 0.5 * height, rng.uniform(0.1, 0.5)
    solids = [
        Solid(CYLINDER, 0, 0, 0.68 * height, 0.26, 0.7 * width, 0.36 * height, pitch=0.1),
        Solid(ELLIPSOID, 0.08, 0, height - 0.13, 0.21, 0.18, 0.24),
        Solid(BOX, -0.21, 0, 0.7 * height, 0.16, 0.3, 0.4),
    ]
    for side in (-1, 1):
        step, arm = side * hip / 2 * math.sin(stride), side * (width / 2 - 0.08)
        solids += [
            Solid(CYLINDER, step, side * 0.1, hip / 2, 0.16, 0.16, hip, pitch=-side * stride),
            Solid(CYLINDER, 0.13, arm, 0.66 * height, 0.1, 0.1, 0.33 * height, pitch=-0.5),
        ]
    length = max(0.7, 2 * hip * math.sin(stride) + 0.25)
    return Thing("Pedestrian", (length, width, height), _coat(solids, cloth))


def cyclist(rng: Generator) -> Thing:
    """The rider sits behind the middle and leans towards the handlebar."""
    length, width, height = rng.uniform(1.6, 1.9), rng.uniform(0.52, 0.68), rng.uniform(1.6, 1.85)
    hub, saddle = length / 2 - 0.36, 0.55 * height
    solids = [
        Solid(BOX, 0, 0, 0.6, 2 * hub, 0.05, 0.3, porosity=0.5),
        Solid(BOX, hub - 0.08, 0, saddle + 0.05, 0.06, width - 0.04, 0.06),
        Solid(CYLINDER, -0.1, 0, 0.72 * height, 0.26, 0.42, 0.36 * height, pitch=0.5),
        Solid(ELLIPSOID, 0.13, 0, height - 0.14, 0.24, 0.2, 0.24),
    ]
    for side in (-1, 1):
        knee = rng.uniform(-0.5, 0.1)
        solids += [
            Solid(ELLIPSOID, side * hub, 0, 0.34, 0.68, 0.07, 0.68, porosity=0.4),
            Solid(CYLINDER, -0.12, side * 0.15, 0.62, 0.16, 0.15, 0.75, pitch=knee),
            Solid(CYLINDER, 0.25, side * 0.21, 0.7 * height, 0.09, 0.09, 0.6, pitch=-0.8),
        ]
    return Thing("Cyclist", (length, width, height), _coat(solids, rng.uniform(0.1, 0.5)))


def tree(rng: Generator) -> Thing:
    trunk, crown, clear = rng.uniform(0.2, 0.6), rng.uniform(2, 5), rng.uniform(2, 3.2)
    solids = [
        Solid(CYLINDER, 0, 0, clear / 2, trunk, trunk, clear + 0.6),
        Solid(ELLIPSOID, 0, 0, clear + crown / 2, crown, crown, crown, porosity=0.5),
    ]
    return Thing(None, (trunk, trunk, clear), solids)


def signpost(rng: Generator) -> Thing:
    height = rng.uniform(1, 4)
    solids = [
        Solid(CYLINDER, 0, 0, height / 2, 0.1, 0.1, height),
        Solid(BOX, 0, 0, height, 0.04, rng.uniform(0.1, 0.7), 0.5, reflectance=0.9),
    ]
    return Thing(None, (0.3, 0.7, height), solids)


def bush(rng: Generator) -> Thing:
    length, width, height = rng.uniform(0.7, 4.5), rng.uniform(0.7, 2), rng.uniform(0.7, 2)
    solids = [
        Solid(ELLIPSOID, 0, 0, 0.4 * height, k * length, k * width, k * height, porosity=porosity)
        for k, porosity in ((1, 0.6), (0.85, 0.4), (0.7, 0))
    ]
    return Thing(None, (length, width, height), _coat(solids, rng.uniform(0.2, 0.5)))


def container(rng: Generator) -> Thing:
    """Anything from a litter bin to a skip as large as a car."""
    length = rng.uniform(0.5, 1.2) if rng.random() < 0.6 else rng.uniform(2, 6)
    size = (length, min(length, rng.uniform(0.5, 2.3)), rng.uniform(0.8, 2.2))
    shape = CYLINDER if length < 0.8 else BOX
    solid = Solid(shape, 0, 0, size[2] / 2, *size, reflectance=rng.uniform(0.05, 0.6))
    return Thing(None, size, [solid])


def wall(rng: Generator, length: float, depth: float, height: float, porosity: float = 0) -> Thing:
    """A building, a fence or a pavement. It reaches below the ground, which may slope."""
    solid = _block((-length / 2, length / 2), depth, (-1, height))
    finish = solid._replace(reflectance=rng.uniform(0.15, 0.5), porosity=porosity)
    return Thing(None, (length, depth, height), [finish])


def _block(along: tuple[float, float], width: float, up: tuple[float, float]) -> Solid:
    return Solid(BOX, sum(along) / 2, 0, sum(up) / 2, along[1] - along[0], width, up[1] - up[0])


def _coat(solids: list[Solid], reflectance: float, porosity: float = 0) -> list[Solid]:
    return [s._replace(reflectance=reflectance, porosity=s.porosity or porosity) for s in solids]
