"""Which of a task's points the actions move, which wait to be moved, and which only mark a place."""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np

from farl_jax.proposers.builtin import signals
from farl_jax.proposers.builtin.signals import Feature
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.interface import Field, Interface

_MOST_CHAINS = 12


class Chain(NamedTuple):
    """Distances to close in turn: from a driven point to a resting one, and perhaps from that to another."""

    reach: Feature
    carry: Feature | None


def without_echoes(interface: Interface, episodes: Episodes) -> Interface:
    """Less the fields that only repeat an earlier field one step late."""
    pairs = itertools.combinations([field for field in interface.fields if not field.categories], 2)
    alike = ((a, b) for a, b in pairs if a.shape == b.shape)
    echoes = {b.name for a, b in alike if np.allclose(a.read(episodes.obs), b.read(episodes.next_obs), atol=1e-6)}
    return dataclasses.replace(interface, fields=tuple(f for f in interface.fields if f.name not in echoes))


def moves(field: Field, episodes: Episodes) -> np.ndarray:
    """For each step, whether a point moves."""
    before, after = field.read(episodes.obs), field.read(episodes.next_obs)
    return np.abs(after - before).max(axis=1) > 1e-4 * np.abs(after).max()


def chains(interface: Interface, probe: Episodes, episodes: Episodes) -> list[Chain]:
    """Driven and resting are judged under random actions. Once a resting point has moved, the others are places."""
    points = [field for field in interface.fields if not field.categories and field.shape in ((2,), (3,))]
    driven = [point for point in points if moves(point, probe).mean() > 0.5]
    resting = [point for point in points if point not in driven]  # one that is knocked may roll on for long
    found = []
    for mover, thing in itertools.product(driven, [p for p in resting if moves(p, episodes).any()] or resting):
        alike = [point for point in driven if point.shape == thing.shape]
        if mover in _nearest(alike, thing, episodes):
            carries = [signals.distance(thing, p) for p in resting if p is not thing and p.shape == thing.shape]
            carries = carries or [signals.norm(thing)] * _is_offset(thing, alike, probe)
            reach = signals.distance(mover, thing)
            found += [Chain(reach, carry) for carry in carries] or [Chain(reach, None)]
    return found[:_MOST_CHAINS]


def _nearest(driven: list[Field], thing: Field, episodes: Episodes) -> list[Field]:
    """Those that can be what moves the thing, since they are near when it begins to move."""
    moving = moves(thing, episodes)
    begins = moving & ~np.roll(moving, 1)
    begins[episodes.starts] = False
    if not (driven and begins.any()):
        return driven
    gaps = [np.median(signals.distance(point, thing).read(episodes.obs[begins])) for point in driven]
    return [point for point, gap in zip(driven, gaps, strict=True) if gap <= 2 * min(gaps)]


def _is_offset(thing: Field, driven: list[Field], probe: Episodes) -> bool:
    """A resting difference of two driven vectors leads from one resting point to another, so its length is a gap."""
    pairs = itertools.permutations([point.read(probe.obs) for point in driven], 2)
    return any(np.allclose(a - b, thing.read(probe.obs), atol=1e-4) for a, b in pairs)
