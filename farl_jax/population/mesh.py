"""Distributes lanes over this process's devices. No lane depends on another, so the devices exchange nothing.

On the host, arrays have one row per lane, with the padding last. Lane i goes to device i modulo the number of devices,
which spreads the padding evenly. `to_devices` and `to_host` convert between the host's order of rows and the devices'.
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
    """Return the local devices that can train the task. Python environments step in order, so they use only one."""
    return jax.local_devices()[: 1 if task.physics == "host" else None]


def mesh_for(task: LoadedTask, lanes: int) -> Mesh:
    """Return a mesh of the fewest devices that still gives the smallest possible number of lanes per device."""
    devices = usable_devices(task)
    per_device = math.ceil(lanes / len(devices))
    return Mesh(
        np.array(devices[: math.ceil(lanes / per_device)]), ("lanes",), axis_types=(jax.sharding.AxisType.Auto,)
    )


def map_over_devices(mesh: Mesh, function: Callable[..., Any], *rows: Any) -> Any:
    """Apply `function` to each device's rows of the arguments, and concatenate the results along the first axis."""
    if mesh.size == 1:
        return function(*rows)

    def shard_or_empty(x: Any, shard: Any) -> Any:
        return jnp.zeros((len(x) // mesh.size, *x.shape[1:]), x.dtype) if shard is None else shard

    def on_device(nonempty: Any) -> Any:
        traced, shapes = jax.make_jaxpr(
            lambda: function(*jax.tree.map(shard_or_empty, rows, nonempty)), return_shape=True
        )()
        constants = [x if x.size else jnp.zeros_like(x) for x in traced.consts]
        return jax.tree.unflatten(jax.tree.structure(shapes), jax.core.eval_jaxpr(traced.jaxpr, constants))

    # jax 0.11's partitioner crashes on an empty input, and each constant is an input too. So empty arguments and
    # empty constants are created inside the mapped function.
    nonempty = jax.tree.map(lambda x: x if x.size else None, rows)
    return jax.shard_map(on_device, mesh=mesh, in_specs=_LANES, out_specs=_LANES, check_vma=False)(nonempty)


def sharding(mesh: Mesh, x: Any) -> jax.sharding.Sharding:
    """Return the sharding that a stage's output like `x` has, since an input with any other would compile it again.

    Rows are split over the devices, except that XLA replicates an empty array.
    """
    if mesh.size == 1:
        return jax.sharding.SingleDeviceSharding(mesh.devices[0])
    return NamedSharding(mesh, _LANES if x.size else PartitionSpec())


def to_devices(mesh: Mesh, lanes: int, tree: Any) -> Any:
    """Copy arrays from the host to the devices, and assign their `lanes` lanes to the devices in turn.

    A lane may have several consecutive rows in an array, such as one per environment.
    """
    return jax.tree.map(
        lambda x: jax.device_put(_transpose_rows(x, lanes // mesh.size, mesh.size), sharding(mesh, x)), tree
    )


def to_host(mesh: Mesh, lanes: int, tree: Any) -> Any:
    """Copy arrays from the devices to the host, and restore the host's order of rows. This undoes `to_devices`.

    The results are copies and not views, because a later step may reuse the devices' buffers.
    """
    return jax.tree.map(lambda x: _transpose_rows(np.array(x), mesh.size, lanes // mesh.size), tree)


def device_rows(mesh: Mesh, lanes: int) -> np.ndarray:
    """Return, for each of the host's rows, its index in an array that `to_devices` has put on the devices."""
    return _transpose_rows(np.arange(lanes), mesh.size, lanes // mesh.size)


def _transpose_rows(x: np.ndarray, outer: int, inner: int) -> np.ndarray:
    """View the rows of `x` as an [outer, inner] grid of equal blocks, and reorder them as its transpose."""
    return x.reshape(outer, inner, len(x) // (outer * inner), *x.shape[1:]).swapaxes(0, 1).reshape(x.shape)
