"""Guesses from how points move which of them reaches for which, and where that one may have to go."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from farl_jax.proposers.builtin.features import Feature, distance, norm
from farl_jax.proposers.builtin.quantities import Pair, Quantity
from farl_jax.runs.episodes import Episodes

_MAX_CHAINS = 16


class Chain(NamedTuple):
    """Two distances for a policy to reduce, one after the other.

    Attributes:
        reach: The distance from a mobile point, such as a hand, to a much less mobile one, the object.
        carry: The distance from that object to another such point or to the origin, or None if it never moves.
    """

    reach: Feature
    carry: Feature | None

    @property
    def item(self) -> Quantity:
        """The object."""
        return self.reach.sources[1]


def chains(pairs: Sequence[Pair], episodes: Episodes) -> list[Chain]:
    """Return the plausible chains. If any resting point has been seen to move, only those that have are objects."""
    pairs = [pair for pair in pairs if pair.first.kind == pair.second.kind and pair.first.kind in ("point", "level")]
    reaches = [pair for pair in pairs if pair.first.mobility > 2 * pair.second.mobility]
    items = dict.fromkeys(pair.second for pair in reaches)
    found = []
    for item in [item for item in items if item.moves.any()] or items:
        others = [other for other in items if other is not item and other.size == item.size]
        carries = [distance(Pair(item, other)) for other in others] or [norm(item)]
        for reach in _touching([distance(pair) for pair in reaches if pair.second is item], item, episodes):
            found += [Chain(reach, carry) for carry in carries] if item.moves.any() else [Chain(reach, None)]
    return found[:_MAX_CHAINS]


def _touching(reaches: list[Feature], item: Quantity, episodes: Episodes) -> list[Feature]:
    """Return the distances to an object that are among the shortest when it starts to move, or all if it never does."""
    begins = item.moves & ~np.roll(item.moves, 1)
    begins[episodes.starts] = False
    if not begins.any():
        return reaches
    gaps = [np.median(reach.values[0, begins]) for reach in reaches]
    return [reach for reach, gap in zip(reaches, gaps, strict=True) if gap <= 2 * min(gaps)]
