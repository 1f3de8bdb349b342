"""Builds the random reset of a `mujoco_task` from ranges such as `{"elbow.qpos": (-0.1, 0.1)}`."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from farl_jax.errors import UserError, unknown
from farl_jax.tasks.dynamics import Start

Ranges = Mapping[str, tuple[Any, Any]]
# The kinds of model element that can have each property, in the order in which an element's name is looked up.
_OWNERS = {
    "qpos": ("joint",),
    "qvel": ("joint",),
    "damping": ("joint",),
    "pos": ("site", "body"),
    "mass": ("body",),
    "friction": ("geom",),
}
# These arrays belong to `MjData`. All others belong to `MjModel`.
_DATA_FIELDS = ("qpos", "qvel", "mocap_pos")


class Draw(NamedTuple):
    """One randomised value: the entries `place` of the MuJoCo array named `array` are drawn from `low` to `high`."""

    array: str
    place: Any
    low: np.ndarray
    high: np.ndarray


def random_reset(model: Any, initial: Any, ranges: Ranges) -> Callable[[jax.Array], Start]:
    """Return a function `reset(key)` that draws each value uniformly from its range.

    A body's inertia is scaled in proportion to its mass.
    """
    draws = [_parse_range(model, initial, name, bounds) for name, bounds in ranges.items()]

    def reset(key: jax.Array) -> Start:
        arrays: dict[str, jax.Array] = {}
        for i, (array, place, low, high) in enumerate(draws):
            values = arrays.get(array, jnp.asarray(getattr(initial if array in _DATA_FIELDS else model, array)))
            drawn = jax.random.uniform(jax.random.fold_in(key, i), low.shape, minval=low, maxval=high)
            arrays[array] = values.at[place].set(drawn)
        if "body_mass" in arrays:
            ratio = jnp.where(model.body_mass > 0, arrays["body_mass"] / np.maximum(model.body_mass, 1e-30), 1.0)
            arrays["body_inertia"] = model.body_inertia * ratio[:, None]
        return Start({name: arrays.pop(name) for name in _DATA_FIELDS if name in arrays}, arrays)

    return reset


def _parse_range(model: Any, initial: Any, name: str, bounds: Any) -> Draw:
    """Check one entry of `randomise`, whose `name` has the form `ELEMENT.PROPERTY`, and return its `Draw`."""
    owner, _, property_name = name.rpartition(".")
    if property_name not in _OWNERS:
        raise UserError(f"randomise[{name!r}] is not NAME.PROPERTY: {unknown('property', property_name, _OWNERS)}")
    counts = {"joint": model.njnt, "site": model.nsite, "body": model.nbody, "geom": model.ngeom}
    elements = {
        getattr(model, kind)(i).name: (kind, i) for kind in _OWNERS[property_name][::-1] for i in range(counts[kind])
    }
    elements.pop("", None)
    if owner not in elements:
        raise UserError(f"randomise[{name!r}]: {unknown(' or '.join(_OWNERS[property_name]), owner, elements)}")
    array, place = _locate(model, property_name, *elements[owner])
    shape = np.shape(getattr(initial if array in _DATA_FIELDS else model, array)[place])
    try:
        low, high = (np.broadcast_to(np.asarray(bound, float), shape) for bound in bounds)
    except (TypeError, ValueError) as error:
        raise UserError(f"randomise[{name!r}] must be (low, high), each of {np.prod(shape):g} or 1 numbers") from error
    if not (np.isfinite([low, high]).all() and np.all(low <= high)) or (property_name == "mass" and low <= 0):
        raise UserError(f"randomise[{name!r}] must run from a lower to a higher value that it can have, not {bounds}")
    return Draw(array, place, low, high)


def _locate(model: Any, property_name: str, kind: str, i: int) -> tuple[str, Any]:
    """Return the name of the array that holds a property of the `i`-th element of a `kind`, and the index into it.

    The position of a mocap body or of a free body is part of the state, not of the model.
    """
    if kind == "joint":
        starts, size = (model.jnt_qposadr, model.nq) if property_name == "qpos" else (model.jnt_dofadr, model.nv)
        return property_name if property_name in _DATA_FIELDS else f"dof_{property_name}", slice(
            int(starts[i]), int([*starts, size][i + 1])
        )
    if (kind, property_name) == ("body", "pos"):
        first_joint = int(model.body_jntadr[i])
        if model.body_mocapid[i] >= 0:
            return "mocap_pos", int(model.body_mocapid[i])
        if first_joint >= 0 and int(model.jnt_type[first_joint]) == int(mujoco.mjtJoint.mjJNT_FREE):
            return "qpos", slice(int(model.jnt_qposadr[first_joint]), int(model.jnt_qposadr[first_joint]) + 3)
    return f"{kind}_{property_name}", (i, 0) if property_name == "friction" else i
