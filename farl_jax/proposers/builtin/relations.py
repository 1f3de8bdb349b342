"""Guesses the structure of a manipulation task from how its points move, for `analysis`.

A point is a continuous field with two or three entries. A driven point, such as a hand, moves in most steps of random
actions. The other points are resting: they are objects that can be moved, or goals that only mark a position.
"""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np

from farl_jax.proposers.builtin import signals
from farl_jax.proposers.builtin.signals import Feature
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.interface import Field, Interface

_MAX_CHAINS = 12


class Chain(NamedTuple):
    """Two distances for a policy to reduce, one after the other.

    Attributes:
        reach: The distance from a driven point to an object.
        carry: The distance from that object to a goal, or None if there is no goal.
    """

    reach: Feature
    carry: Feature | None


def without_delayed_copies(interface: Interface, episodes: Episodes) -> Interface:
    """Return the interface without the fields that only repeat an earlier field with a delay of one step."""
    pairs = itertools.combinations([field for field in interface.fields if not field.categories], 2)
    alike = ((a, b) for a, b in pairs if a.shape == b.shape)
    echoes = {b.name for a, b in alike if np.allclose(a.read(episodes.obs), b.read(episodes.next_obs), atol=1e-6)}
    return dataclasses.replace(interface, fields=tuple(f for f in interface.fields if f.name not in echoes))


def moves(field: Field, episodes: Episodes) -> np.ndarray:
    """Tell for each step whether a point moves, as a boolean array [steps]."""
    before, after = field.read(episodes.obs), field.read(episodes.next_obs)
    return np.abs(after - before).max(axis=1) > 1e-4 * np.abs(after).max()


def chains(interface: Interface, probe: Episodes, episodes: Episodes) -> list[Chain]:
    """Return the plausible chains from a driven point to an object, and from there to a goal.

    The `probe` decides which points are driven. The objects are the resting points that move at all in `episodes`, or
    every resting point if none does. Any other resting point of the same shape can be an object's goal.
    """
    points = [field for field in interface.fields if not field.categories and field.shape in ((2,), (3,))]
    driven = [point for point in points if moves(point, probe).mean() > 0.5]
    # A resting point may still move in many steps, because an object that is hit can keep rolling.
    resting = [point for point in points if point not in driven]
    candidates = []
    for mover, item in itertools.product(driven, [p for p in resting if moves(p, episodes).any()] or resting):
        same_shape = [point for point in driven if point.shape == item.shape]
        if mover in _nearest(same_shape, item, episodes):
            carries = [signals.distance(item, p) for p in resting if p is not item and p.shape == item.shape]
            carries = carries or [signals.norm(item)] * _is_offset(item, same_shape, probe)
            reach = signals.distance(mover, item)
            candidates += [Chain(reach, carry) for carry in carries] or [Chain(reach, None)]
    return candidates[:_MAX_CHAINS]


def _nearest(driven: list[Field], item: Field, episodes: Episodes) -> list[Field]:
    """Return the driven points that could be what moves an object, because they are near when it starts to move."""
    moving = moves(item, episodes)
    begins = moving & ~np.roll(moving, 1)
    begins[episodes.starts] = False
    if not (driven and begins.any()):
        return driven
    gaps = [np.median(signals.distance(point, item).read(episodes.obs[begins])) for point in driven]
    return [point for point, gap in zip(driven, gaps, strict=True) if gap <= 2 * min(gaps)]


def _is_offset(field: Field, driven: list[Field], probe: Episodes) -> bool:
    """Tell whether a resting field is the difference of two driven fields.

    It is then the offset between two resting points, such as an object and its goal, so its norm is their distance.
    """
    pairs = itertools.permutations([point.read(probe.obs) for point in driven], 2)
    return any(np.allclose(a - b, field.read(probe.obs), atol=1e-4) for a, b in pairs)
