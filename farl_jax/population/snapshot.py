"""A lane's whole state, apart from its population, so that it can resume in another."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from farl_jax.learners.experience import Experience
from farl_jax.population.lane_data import Population
from farl_jax.population.mesh import fetch, place
from farl_jax.population.metrics import Metrics
from farl_jax.population.stages import apart, stage
from farl_jax.population.step import TrainState

Arrays = dict[str, np.ndarray]
_FEATURES = ".rollout.features"


@dataclass(frozen=True)
class Snapshot:
    """A lane after `done` iterations.

    `arrays` has its training state by path, and `metric_history` its metrics up to each iteration in `stops`.
    """

    arrays: Arrays
    stops: list[int]
    metric_history: list[Metrics]
    done: int


def read_lanes(population: Population, state: TrainState, written: Mapping[int, int]) -> dict[int, Arrays]:
    """Copy the lanes that `written` names to the host, each with that many steps of its replay, or none for 0.

    The replays are most of the carry, so only the rows that are asked for leave the device.
    """
    mesh, arrays = population.layout.mesh, {row: Arrays() for row in written}

    def read(prefix: str, tree: Any, lanes: int, rows: Mapping[int, int]) -> None:
        for path, leaf in jax.tree.leaves_with_path(tree if rows else ()):
            values = _by_lane(mesh, lanes, leaf)
            for row, own in rows.items():
                arrays[row][prefix + jax.tree_util.keystr(path)] = values[own].copy()

    read(".rollout", state.rollout, population.layout.rows, {row: row for row in written})
    for learners, members in zip(state.groups, population.members, strict=True):
        rows = {row: own for row, own in members.items() if row in written}
        read("", learners._replace(replay=None, batches=None), len(learners.obs_statistics.samples), rows)
        with_replay = {row: own for row, own in rows.items() if learners.replay and written[row]}
        for index, by_device in _across_devices(mesh, with_replay):
            taken = fetch(mesh, mesh.size, apart(mesh)(take_replay)(learners.replay, index))
            for device, row in by_device.items():
                steps = {name: x[device : device + 1, : written[row]].copy() for name, x in taken._asdict().items()}
                arrays[row] |= {f".replay.{name}": x for name, x in steps.items()}
    return arrays


def write_lanes(population: Population, state: TrainState, arrays: Mapping[int, Arrays]) -> TrainState:
    """Return the carry with these lanes' arrays in their rows. The carry that is given is consumed."""
    mesh = population.layout.mesh

    def written(prefix: str, tree: Any, lanes: int, rows: Mapping[int, int]) -> Any:
        def replaced(path: jax.tree_util.KeyPath, leaf: jax.Array) -> jax.Array:
            name, values = prefix + jax.tree_util.keystr(path), _by_lane(mesh, lanes, leaf)
            for row, own in rows.items():
                if name in arrays[row]:  # else it serves a neighbour's novelty bonus or relay
                    values[own] = repadded(arrays[row][name], values.shape[1:])
            placed = place(mesh, lanes, values.reshape(len(leaf), *values.shape[2:]))
            return jax.random.wrap_key_data(placed, impl=jax.random.key_impl(leaf)) if _is_key(leaf) else placed

        return jax.tree.map_with_path(replaced, tree) if rows else tree

    groups = []
    for learners, members in zip(state.groups, population.members, strict=True):
        rows, replay = {row: own for row, own in members.items() if row in arrays}, learners.replay
        networks = written("", learners._replace(replay=None, batches=None), len(learners.obs_statistics.samples), rows)
        with_replay = {row: own for row, own in rows.items() if ".replay.obs" in arrays[row]}
        for index, by_device in _across_devices(mesh, with_replay):
            new = {name: np.zeros((mesh.size, *x.shape[1:]), x.dtype) for name, x in replay._asdict().items()}  # type: ignore[union-attr]
            for device, row in by_device.items():
                for name, x in new.items():
                    _copy_corner(arrays[row][f".replay.{name}"][0], x[device])
            given = Experience._make(new.values()), np.isin(np.arange(mesh.size), list(by_device))
            replay = apart(mesh)(put_replay)(replay, index, *place(mesh, mesh.size, given))
        groups.append(networks._replace(replay=replay, batches=learners.batches))
    rollout = written(".rollout", state.rollout, population.layout.rows, {row: row for row in arrays})
    return state._replace(rollout=rollout, groups=tuple(groups))


def with_features(snapshot: Snapshot, observe: Callable[[np.ndarray], Any]) -> Snapshot:
    """Upgrade a snapshot that holds raw observations, as runs of format 1 do. `observe` maps a batch of them."""
    if _FEATURES in (arrays := snapshot.arrays):
        return snapshot
    raw: Arrays = {name: arrays[name] for name in (".replay.obs", ".replay.next_obs") if name in arrays}
    raw[_FEATURES] = arrays[".rollout.env_state.obs"][None]
    mapped = {name: np.reshape(observe(x.reshape(-1, x.shape[-1])), (*x.shape[:-1], -1)) for name, x in raw.items()}
    return dataclasses.replace(snapshot, arrays=arrays | mapped)


def repadded(x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Populations differ only in how far they pad a lane's arrays, at the end of an axis, and zeros are inert there."""
    _copy_corner(x, result := np.zeros(shape, x.dtype))
    return result


def _copy_corner(source: np.ndarray, target: np.ndarray) -> None:
    shared = tuple(slice(min(sizes)) for sizes in zip(source.shape, target.shape, strict=True))
    target[shared] = source[shared]


@stage()
def take_replay(replay: Experience, index: jax.Array) -> Experience:
    return jax.tree.map(lambda x: jax.lax.dynamic_index_in_dim(x, index[0]), replay)


@stage(0)
def put_replay(replay: Experience, index: jax.Array, new: Experience, given: jax.Array) -> Experience:
    target = jnp.where(given, index, len(replay.reward))
    return jax.tree.map(lambda x, own: x.at[target].set(own, mode="drop"), replay, new)


def _across_devices(mesh: Mesh, rows: Mapping[int, int]) -> Iterator[tuple[jax.Array, dict[int, int]]]:
    """For lanes' rows in a group: each index on a device that one of them has, and by device the lanes that have it."""
    for index in sorted({own // mesh.size for own in rows.values()}):
        lanes = {own % mesh.size: row for row, own in rows.items() if own // mesh.size == index}
        yield place(mesh, mesh.size, np.full(mesh.size, index)), lanes


def _by_lane(mesh: Mesh, lanes: int, leaf: jax.Array) -> np.ndarray:
    values = fetch(mesh, lanes, jax.random.key_data(leaf) if _is_key(leaf) else leaf)
    return values.reshape(lanes, len(values) // lanes, *values.shape[1:])


def _is_key(leaf: jax.Array) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
