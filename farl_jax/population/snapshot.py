"""Copies a lane's whole training state out of its population and into another, so that the lane can resume there.

`training.py` takes and restores the snapshots, and `runs/snapshots.py` stores them.
"""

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
from farl_jax.population.mesh import to_devices, to_host
from farl_jax.population.metrics import Metrics
from farl_jax.population.stages import jit_separately, stage
from farl_jax.population.step import TrainState

Arrays = dict[str, np.ndarray]
_FEATURES = ".rollout.features"


@dataclass(frozen=True)
class Snapshot:
    """One lane's state after `done` iterations, on the host.

    Attributes:
        arrays: The lane's arrays of the training state, by their paths in the pytree.
        stops: The iterations at which the lane's metrics were read.
        metric_history: The metrics read at each of those iterations, summed since the one before.
        done: The number of iterations that the lane has completed.
    """

    arrays: Arrays
    stops: list[int]
    metric_history: list[Metrics]
    done: int


def read_lanes(population: Population, state: TrainState, replay_steps: Mapping[int, int]) -> dict[int, Arrays]:
    """Copy the arrays of some lanes to the host, and return them by row.

    `replay_steps` maps the row of each lane to copy to the number of steps to copy from its replay buffer, which may be
    0. The buffers are most of the training state, so only those that are asked for leave the device.
    """
    mesh, arrays = population.layout.mesh, {row: Arrays() for row in replay_steps}

    def read(prefix: str, tree: Any, lanes: int, rows: Mapping[int, int]) -> None:
        """Copy from `tree`, which has `lanes` lanes. `rows` maps a row in the population to the row in `tree`."""
        for path, leaf in jax.tree.leaves_with_path(tree if rows else ()):
            values = _by_lane(mesh, lanes, leaf)
            for row, tree_row in rows.items():
                arrays[row][prefix + jax.tree_util.keystr(path)] = values[tree_row].copy()

    read(".rollout", state.rollout, population.layout.rows, {row: row for row in replay_steps})
    for group_state, members in zip(state.groups, population.members, strict=True):
        rows = {row: group_row for row, group_row in members.items() if row in replay_steps}
        read("", group_state._replace(replay=None, batches=None), len(group_state.obs_statistics.samples), rows)
        with_replay = {row: group_row for row, group_row in rows.items() if group_state.replay and replay_steps[row]}
        for index, row_by_device in _across_devices(mesh, with_replay):
            buffers = to_host(mesh, mesh.size, jit_separately(mesh)(take_replay)(group_state.replay, index))
            for device, row in row_by_device.items():
                steps = {
                    name: x[device : device + 1, : replay_steps[row]].copy() for name, x in buffers._asdict().items()
                }
                arrays[row] |= {f".replay.{name}": x for name, x in steps.items()}
    return arrays


def write_lanes(population: Population, state: TrainState, arrays: Mapping[int, Arrays]) -> TrainState:
    """Return the training state with these lanes' arrays written into their rows. `state` must not be used again."""
    mesh = population.layout.mesh

    def write(prefix: str, tree: Any, lanes: int, rows: Mapping[int, int]) -> Any:
        """Write into `tree`, which has `lanes` lanes. `rows` maps a row in the population to the row in `tree`."""

        def replaced(path: jax.tree_util.KeyPath, leaf: jax.Array) -> jax.Array:
            name, values = prefix + jax.tree_util.keystr(path), _by_lane(mesh, lanes, leaf)
            for row, tree_row in rows.items():
                if name in arrays[row]:  # If not, the lane has no use for the array, as with another lane's relay.
                    values[tree_row] = resize_padding(arrays[row][name], values.shape[1:])
            placed = to_devices(mesh, lanes, values.reshape(len(leaf), *values.shape[2:]))
            return jax.random.wrap_key_data(placed, impl=jax.random.key_impl(leaf)) if _is_key(leaf) else placed

        return jax.tree.map_with_path(replaced, tree) if rows else tree

    groups = []
    for group_state, members in zip(state.groups, population.members, strict=True):
        rows, replay = {row: group_row for row, group_row in members.items() if row in arrays}, group_state.replay
        networks = write(
            "", group_state._replace(replay=None, batches=None), len(group_state.obs_statistics.samples), rows
        )
        with_replay = {row: group_row for row, group_row in rows.items() if ".replay.obs" in arrays[row]}
        for index, row_by_device in _across_devices(mesh, with_replay):
            buffers = {name: np.zeros((mesh.size, *x.shape[1:]), x.dtype) for name, x in replay._asdict().items()}  # type: ignore[union-attr]
            for device, row in row_by_device.items():
                for name, x in buffers.items():
                    _copy_corner(arrays[row][f".replay.{name}"][0], x[device])
            buffers_and_mask = Experience._make(buffers.values()), np.isin(np.arange(mesh.size), list(row_by_device))
            replay = jit_separately(mesh)(put_replay)(replay, index, *to_devices(mesh, mesh.size, buffers_and_mask))
        groups.append(networks._replace(replay=replay, batches=group_state.batches))
    rollout = write(".rollout", state.rollout, population.layout.rows, {row: row for row in arrays})
    return state._replace(rollout=rollout, groups=tuple(groups))


def upgrade_format_1(snapshot: Snapshot, observe: Callable[[np.ndarray], Any]) -> Snapshot:
    """Upgrade a snapshot of run format 1, which holds raw observations, to hold features. Return any other unchanged.

    `observe` maps a batch of raw observations to their features. An off-policy lane of that format has critics that
    learned unscaled rewards, so its rewards stay unscaled.
    """
    if _FEATURES in (arrays := snapshot.arrays):
        return snapshot
    raw: Arrays = {name: arrays[name] for name in (".replay.obs", ".replay.next_obs") if name in arrays}
    raw[_FEATURES] = arrays[".rollout.env_state.obs"][None]
    features = {name: np.reshape(observe(x.reshape(-1, x.shape[-1])), (*x.shape[:-1], -1)) for name, x in raw.items()}
    return dataclasses.replace(snapshot, arrays=arrays | features | {".reward_scale.disabled": np.ones(1, bool)})


def resize_padding(x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return `x`, cut or padded with zeros at the end of each axis to have `shape`.

    Populations differ only in how far they pad a lane's arrays in this way, and the zeros have no effect.
    """
    _copy_corner(x, result := np.zeros(shape, x.dtype))
    return result


def _copy_corner(source: np.ndarray, target: np.ndarray) -> None:
    """Copy the entries whose indices exist in both arrays from `source` into `target`."""
    shared = tuple(slice(min(sizes)) for sizes in zip(source.shape, target.shape, strict=True))
    target[shared] = source[shared]


@stage()
def take_replay(replay: Experience, index: jax.Array) -> Experience:
    """Return the replay buffer of the lane at `index` on each device."""
    return jax.tree.map(lambda x: jax.lax.dynamic_index_in_dim(x, index[0]), replay)


@stage(0)
def put_replay(replay: Experience, index: jax.Array, new: Experience, mask: jax.Array) -> Experience:
    """Replace the replay buffer of the lane at `index` by `new`, on each device where `mask` is true."""
    target = jnp.where(mask, index, len(replay.reward))
    return jax.tree.map(lambda x, buffer: x.at[target].set(buffer, mode="drop"), replay, new)


def _across_devices(mesh: Mesh, rows: Mapping[int, int]) -> Iterator[tuple[jax.Array, dict[int, int]]]:
    """Batch lanes by their index on their device, so that one call can reach a lane on every device.

    `rows` maps rows in the population to rows in a group. For each index that occurs, yield it as an array on the
    devices, and a mapping from each device to the population's row of the lane that has that index there.
    """
    for index in sorted({group_row // mesh.size for group_row in rows.values()}):
        row_by_device = {
            group_row % mesh.size: row for row, group_row in rows.items() if group_row // mesh.size == index
        }
        yield to_devices(mesh, mesh.size, np.full(mesh.size, index)), row_by_device


def _by_lane(mesh: Mesh, lanes: int, leaf: jax.Array) -> np.ndarray:
    """Copy an array to the host with shape [lanes, rows per lane, ...]. Random keys become raw key data."""
    values = to_host(mesh, lanes, jax.random.key_data(leaf) if _is_key(leaf) else leaf)
    return values.reshape(lanes, len(values) // lanes, *values.shape[1:])


def _is_key(leaf: jax.Array) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
