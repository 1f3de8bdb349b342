"""Computes one lane's novelty bonus, a count-based exploration reward that `acting.record` adds.

The design chooses coordinates of the raw observation that actions affect, and a scale for each, such as its spread in
the probe. They are hashed to a cell, and the bonus is `weight / sqrt(visits to the cell)`.

A cell's bits are the parities of a few quantised random projections. So nearby observations tend to share a cell,
and unlike a hash of the projections' signs, this one still tells observations apart far outside the probe's range.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.designs.design import MAX_COORDINATES, Novelty

_BITS = 12
CELLS = 2**_BITS
_RNG = np.random.RandomState(0)  # This is the legacy generator, whose stream NumPy keeps fixed across versions.
# Dividing by 4 makes a cell about four of the coordinates' `scales` wide along each projection.
_PROJECTION, _OFFSET = _RNG.normal(size=(MAX_COORDINATES, _BITS)) / 4, _RNG.uniform(size=(1, _BITS))


class NoveltyData(NamedTuple):
    """One lane's novelty settings, as arrays of a fixed size.

    Attributes:
        weight: The bonus for the first visit to a cell.
        coordinates: The indices into the raw observation that are hashed, of shape [MAX_COORDINATES].
        factors: The number by which each coordinate is multiplied before hashing. It is 0 for padding.
    """

    weight: Any
    coordinates: Any
    factors: Any


def novelty_data(novelty: Novelty | None) -> NoveltyData:
    """Convert a design's novelty settings to arrays. A design without any gets a weight of 0."""
    novelty = novelty or Novelty(0.0, (0,), (1.0,))
    padding = (0, MAX_COORDINATES - len(novelty.coordinates))
    factors = 1 / (np.array(novelty.scales) * np.sqrt(len(novelty.scales)))
    coordinates = np.pad(np.array(novelty.coordinates, np.int32), padding)
    return NoveltyData(np.float32(novelty.weight), coordinates, np.pad(factors.astype(np.float32), padding))


def count_visits(
    data: NoveltyData, visits: jax.Array, obs: jax.Array, counted: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Count a batch of visits, and return the new counts [CELLS] and each observation's bonus [envs].

    `obs` holds raw observations of shape [envs, size]. Only those where `counted` is true are added to the counts.
    It is false where a relay's source policy acted, and in a lane that is not running.
    """
    projected = jnp.matmul(obs[:, data.coordinates] * data.factors[None], _PROJECTION, precision="highest") + _OFFSET
    cells = jnp.sum((jnp.floor(projected).astype(jnp.int32) & 1) << jnp.arange(_BITS)[None], axis=1)
    visits = visits.at[cells].add(counted.astype(visits.dtype))
    return visits, data.weight * jax.lax.rsqrt(jnp.maximum(visits[cells], 1).astype(jnp.float32))
