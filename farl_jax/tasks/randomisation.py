"""Starts that are drawn anew for each episode, from ranges such as `{"elbow.qpos": (-0.1, 0.1)}`."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from farl_jax.errors import UserError, unknown
from farl_jax.tasks.dynamics import Start

Ranges = Mapping[str, tuple[Any, Any]]
# What each property can belong to, in the order in which a name is looked up.
_OWNERS = {
    "qpos": ("joint",),
    "qvel": ("joint",),
    "damping": ("joint",),
    "pos": ("site", "body"),
    "mass": ("body",),
    "friction": ("geom",),
}
_STATE = ("qpos", "qvel", "mocap_pos")


class Draw(NamedTuple):
    array: str
    place: Any
    low: np.ndarray
    high: np.ndarray


def randomised(model: Any, initial: Any, ranges: Ranges) -> Callable[[jax.Array], Start]:
    """Values are uniform within their ranges. A body's inertia follows its mass."""
    draws = [_draw(model, initial, name, bounds) for name, bounds in ranges.items()]

    def reset(key: jax.Array) -> Start:
        arrays: dict[str, jax.Array] = {}
        for i, (array, place, low, high) in enumerate(draws):
            values = arrays.get(array, jnp.asarray(getattr(initial if array in _STATE else model, array)))
            drawn = jax.random.uniform(jax.random.fold_in(key, i), low.shape, minval=low, maxval=high)
            arrays[array] = values.at[place].set(drawn)
        if "body_mass" in arrays:
            ratio = jnp.where(model.body_mass > 0, arrays["body_mass"] / np.maximum(model.body_mass, 1e-30), 1.0)
            arrays["body_inertia"] = model.body_inertia * ratio[:, None]
        return Start({name: arrays.pop(name) for name in _STATE if name in arrays}, arrays)

    return reset


def _draw(model: Any, initial: Any, name: str, bounds: Any) -> Draw:
    owner, _, what = name.rpartition(".")
    if what not in _OWNERS:
        raise UserError(f"randomise[{name!r}] is not NAME.PROPERTY: {unknown('property', what, _OWNERS)}")
    counts = {"joint": model.njnt, "site": model.nsite, "body": model.nbody, "geom": model.ngeom}
    named = {getattr(model, kind)(i).name: (kind, i) for kind in _OWNERS[what][::-1] for i in range(counts[kind])}
    named.pop("", None)
    if owner not in named:
        raise UserError(f"randomise[{name!r}]: {unknown(' or '.join(_OWNERS[what]), owner, named)}")
    array, place = _place(model, what, *named[owner])
    shape = np.shape(getattr(initial if array in _STATE else model, array)[place])
    try:
        low, high = (np.broadcast_to(np.asarray(bound, float), shape) for bound in bounds)
    except (TypeError, ValueError) as error:
        raise UserError(f"randomise[{name!r}] must be (low, high), each of {np.prod(shape):g} or 1 numbers") from error
    if not (np.isfinite([low, high]).all() and np.all(low <= high)) or (what == "mass" and low <= 0):
        raise UserError(f"randomise[{name!r}] must run from a lower to a higher value that it can have, not {bounds}")
    return Draw(array, place, low, high)


def _place(model: Any, what: str, kind: str, i: int) -> tuple[str, Any]:
    if kind == "joint":
        starts, size = (model.jnt_qposadr, model.nq) if what == "qpos" else (model.jnt_dofadr, model.nv)
        return what if what in _STATE else f"dof_{what}", slice(int(starts[i]), int([*starts, size][i + 1]))
    if (kind, what) == ("body", "pos"):
        first = int(model.body_jntadr[i])
        if model.body_mocapid[i] >= 0:
            return "mocap_pos", int(model.body_mocapid[i])
        if first >= 0 and int(model.jnt_type[first]) == int(mujoco.mjtJoint.mjJNT_FREE):
            return "qpos", slice(int(model.jnt_qposadr[first]), int(model.jnt_qposadr[first]) + 3)
    return f"{kind}_{what}", (i, 0) if what == "friction" else i
