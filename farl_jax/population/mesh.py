"""Lanes over this process's devices. No lane reads another, so the devices exchange nothing.

On the host, arrays have a row a lane. On the devices, the rows are dealt out in turn, which spreads the padding evenly.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from farl_jax.tasks.task import LoadedTask

_LANES = PartitionSpec("lanes")


def usable_devices(task: LoadedTask) -> list[Any]:
    """Python environments are stepped in order, which takes one device."""
    return jax.local_devices()[: 1 if task.physics == "host" else None]


def mesh_for(task: LoadedTask, lanes: int) -> Mesh:
    """The fewest devices on which none has more lanes than it would on all."""
    devices = usable_devices(task)
    each = math.ceil(lanes / len(devices))
    return Mesh(np.array(devices[: math.ceil(lanes / each)]), ("lanes",), axis_types=(jax.sharding.AxisType.Auto,))


def by_device(mesh: Mesh, function: Callable[..., Any], *rows: Any) -> Any:
    """`function` on each device's own rows."""
    if mesh.size == 1:
        return function(*rows)

    def own(x: Any, part: Any) -> Any:
        return jnp.zeros((len(x) // mesh.size, *x.shape[1:]), x.dtype) if part is None else part

    def on_each(filled: Any) -> Any:
        traced, shapes = jax.make_jaxpr(lambda: function(*jax.tree.map(own, rows, filled)), return_shape=True)()
        constants = [x if x.size else jnp.zeros_like(x) for x in traced.consts]
        return jax.tree.unflatten(jax.tree.structure(shapes), jax.core.eval_jaxpr(traced.jaxpr, constants))

    # jax 0.11's partitioner crashes on an empty input, and each constant is an input too. So those are made within.
    filled = jax.tree.map(lambda x: x if x.size else None, rows)
    return jax.shard_map(on_each, mesh=mesh, in_specs=_LANES, out_specs=_LANES, check_vma=False)(filled)


def sharding(mesh: Mesh, x: Any) -> jax.sharding.Sharding:
    """As a step returns the array, since any other would compile the next anew. XLA replicates an empty one."""
    if mesh.size == 1:
        return jax.sharding.SingleDeviceSharding(mesh.devices[0])
    return NamedSharding(mesh, _LANES if x.size else PartitionSpec())


def place(mesh: Mesh, lanes: int, tree: Any) -> Any:
    """From the host. A lane may have several rows in a run, as it has worlds."""
    return jax.tree.map(lambda x: jax.device_put(_swapped(x, lanes // mesh.size, mesh.size), sharding(mesh, x)), tree)


def fetch(mesh: Mesh, lanes: int, tree: Any) -> Any:
    """To the host, as copies: a step reuses its arrays."""
    return jax.tree.map(lambda x: _swapped(np.array(x), mesh.size, lanes // mesh.size), tree)


def device_rows(mesh: Mesh, lanes: int) -> np.ndarray:
    """Return, for each of the host's rows, its index in an array that `place` has put on the devices."""
    return _swapped(np.arange(lanes), mesh.size, lanes // mesh.size)


def _swapped(x: np.ndarray, outer: int, inner: int) -> np.ndarray:
    return x.reshape(outer, inner, len(x) // (outer * inner), *x.shape[1:]).swapaxes(0, 1).reshape(x.shape)
