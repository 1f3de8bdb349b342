"""A lane's whole state, apart from its population, so that it can go on in another."""

from collections.abc import Mapping
from dataclasses import dataclass

import jax
import numpy as np
from jax.sharding import Mesh

from farl_jax.population.mesh import fetch, place
from farl_jax.population.step import Carry
from farl_jax.population.tally import Tally


@dataclass(frozen=True)
class Snapshot:
    """A lane after `done` iterations: its carry's `arrays` by path, and its `tallies` up to each of its `stops`."""

    arrays: dict[str, np.ndarray]
    stops: list[int]
    tallies: list[Tally]
    done: int


def rows_of(mesh: Mesh, carry: Carry, rows: list[int], written: int) -> list[dict[str, np.ndarray]]:
    """Each lane's arrays. Of its replay, only the `written` rows."""
    lanes, arrays = len(carry.actors.faults), [dict[str, np.ndarray]() for _ in rows]
    for path, leaf in jax.tree.leaves_with_path(carry):
        name, values = jax.tree_util.keystr(path), _by_lane(mesh, lanes, leaf)
        for row, own in zip(rows, arrays, strict=True):
            own[name] = (values[row, :, :written] if name.startswith(".replay") else values[row]).copy()
    return arrays


def with_rows(mesh: Mesh, carry: Carry, rows: Mapping[int, dict[str, np.ndarray]]) -> Carry:
    """The carry, with these lanes' arrays in their rows."""
    lanes = len(carry.actors.faults)

    def replaced(path: jax.tree_util.KeyPath, leaf: jax.Array) -> jax.Array:
        name, values = jax.tree_util.keystr(path), _by_lane(mesh, lanes, leaf)
        for row, arrays in rows.items():
            if name in arrays:  # else it serves a neighbour's novelty bonus or relay
                values[row] = repadded(arrays[name], values.shape[1:])
        placed = place(mesh, lanes, values.reshape(len(leaf), *values.shape[2:]))
        return jax.random.wrap_key_data(placed, impl=jax.random.key_impl(leaf)) if _is_key(leaf) else placed

    return jax.tree.map_with_path(replaced, carry)


def repadded(x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Populations differ only in how far they pad a lane's arrays, at the end of an axis, and zeros are inert there."""
    kept, result = tuple(slice(min(sizes)) for sizes in zip(x.shape, shape, strict=True)), np.zeros(shape, x.dtype)
    result[kept] = x[kept]
    return result


def _by_lane(mesh: Mesh, lanes: int, leaf: jax.Array) -> np.ndarray:
    values = fetch(mesh, lanes, jax.random.key_data(leaf) if _is_key(leaf) else leaf)
    return values.reshape(lanes, len(values) // lanes, *values.shape[1:])


def _is_key(leaf: jax.Array) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
