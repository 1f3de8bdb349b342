"""The controllable-novelty bonus for one lane: `weight / sqrt(visits)` to a hashed cell of chosen coordinates.

A cell is the parities of a few quantised random projections. Near observations share one, and unlike a
hash by signs it keeps telling observations apart far outside the range that the probe saw.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.designs.design import MAX_COORDINATES, Novelty

_BITS = 12
CELLS = 2**_BITS
_DRAWS = np.random.RandomState(0)  # the legacy generator, whose stream NumPy keeps fixed
_PROJECTION, _OFFSET = _DRAWS.normal(size=(MAX_COORDINATES, _BITS)) / 4, _DRAWS.uniform(size=(1, _BITS))


class NoveltyData(NamedTuple):
    weight: Any
    coordinates: Any
    factors: Any


def novelty_data(novelty: Novelty | None) -> NoveltyData:
    novelty = novelty or Novelty(0.0, (0,), (1.0,))
    padding = (0, MAX_COORDINATES - len(novelty.coordinates))
    factors = 1 / (np.array(novelty.scales) * np.sqrt(len(novelty.scales)))
    coordinates = np.pad(np.array(novelty.coordinates, np.int32), padding)
    return NoveltyData(np.float32(novelty.weight), coordinates, np.pad(factors.astype(np.float32), padding))


def visit(data: NoveltyData, visits: jax.Array, obs: jax.Array, counted: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The visits after a batch of raw observations, of which only the `counted` enter, and each one's bonus."""
    projected = jnp.matmul(obs[:, data.coordinates] * data.factors[None], _PROJECTION, precision="highest") + _OFFSET
    cells = jnp.sum((jnp.floor(projected).astype(jnp.int32) & 1) << jnp.arange(_BITS)[None], axis=1)
    visits = visits.at[cells].add(counted.astype(visits.dtype))
    return visits, data.weight * jax.lax.rsqrt(jnp.maximum(visits[cells], 1).astype(jnp.float32))
