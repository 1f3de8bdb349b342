"""Builds the random reset of a `mujoco_task` from ranges such as `{"elbow.qpos": (-0.1, 0.1)}`."""

import fnmatch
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
    "offset": ("joint",),
    "qvel": ("joint",),
    "damping": ("joint",),
    "pos": ("site", "body"),
    "mass": ("body",),
    "friction": ("geom",),
    "gain": ("actuator",),
    "strength": ("actuator",),
}
# These arrays belong to `MjData`. All others belong to `MjModel`.
_DATA_FIELDS = ("qpos", "qvel", "mocap_pos")


class Draw(NamedTuple):
    """One randomised value, which is drawn from `low` to `high`.

    It replaces each of the `targets`, which are pairs of a MuJoCo array's name and an index, or else multiplies them.
    """

    targets: list[tuple[str, Any]]
    low: np.ndarray
    high: np.ndarray
    is_factor: bool = False


def random_reset(model: Any, initial: Any, ranges: Ranges) -> Callable[..., Start]:
    """Return a function `reset(key, start=Start())` that draws each value uniformly, and writes it over `start`.

    A body's inertia is scaled in proportion to its mass.
    """
    draws = [draw for name, bounds in ranges.items() for draw in _parse_range(model, initial, name, bounds)]

    def reset(key: jax.Array, start: Start = Start()) -> Start:  # noqa: B008
        arrays = {name: jnp.asarray(values) for name, values in {**start.data, **start.model}.items()}
        for i, (targets, low, high, is_factor) in enumerate(draws):
            owners = {array: getattr(initial if array in _DATA_FIELDS else model, array) for array, _ in targets}
            values = {array: arrays.get(array, jnp.asarray(original)) for array, original in owners.items()}
            drawn = jax.random.uniform(jax.random.fold_in(key, i), low.shape, minval=low, maxval=high)
            for array, place in targets:
                arrays[array] = values[array].at[place].set(drawn * owners[array][place] if is_factor else drawn)
        if any(array == "body_mass" for draw in draws for array, _ in draw.targets):
            ratio = jnp.where(model.body_mass > 0, arrays["body_mass"] / np.maximum(model.body_mass, 1e-30), 1.0)
            arrays["body_inertia"] = model.body_inertia * ratio[:, None]
        data = {name: arrays.pop(name) for name in (*_DATA_FIELDS, *start.data) if name in arrays}
        return Start(data, arrays, start.extra)

    return reset


def _parse_range(model: Any, initial: Any, name: str, bounds: Any) -> list[Draw]:
    """Check one entry of `randomise`, whose `name` is `ELEMENT.PROPERTY`, and return a `Draw` for each element."""
    owner, _, property_name = name.rpartition(".")
    if property_name not in _OWNERS:
        raise UserError(f"randomise[{name!r}] is not NAME.PROPERTY: {unknown('property', property_name, _OWNERS)}")
    kinds = _OWNERS[property_name]
    elements = {getattr(model, kind)(i).name: (kind, i) for kind in kinds[::-1] for i in range(_count(model, kind))}
    elements.pop("", None)
    if not (matches := [owner] if owner in elements else fnmatch.filter(elements, owner)):
        raise UserError(f"randomise[{name!r}]: {unknown(' or '.join(kinds), owner, elements)}")

    def draw(kind: str, i: int) -> Draw:
        if kind == "actuator":
            return Draw(_actuator_targets(model, name, property_name, i), *_bounds(name, bounds, ()), is_factor=True)
        array, place = _locate(model, property_name.replace("offset", "qpos"), kind, i)
        original = getattr(initial if array in _DATA_FIELDS else model, array)[place]
        low, high = _bounds(name, bounds, np.shape(original))
        return Draw(
            [(array, place)], *((low + original, high + original) if property_name == "offset" else (low, high))
        )

    return [draw(*elements[match]) for match in matches]


def _count(model: Any, kind: str) -> int:
    return int(getattr(model, "njnt" if kind == "joint" else f"n{kind}"))


def _bounds(name: str, bounds: Any, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Check the range that `randomise` gives for `name`, and return its ends in this shape."""
    try:
        low, high = (np.broadcast_to(np.asarray(bound, float), shape) for bound in bounds)
    except (TypeError, ValueError) as error:
        raise UserError(f"randomise[{name!r}] must be (low, high), each of {np.prod(shape):g} or 1 numbers") from error
    is_positive = not name.endswith((".mass", ".gain", ".strength")) or low > 0
    if not (np.isfinite([low, high]).all() and np.all(low <= high) and is_positive):
        raise UserError(f"randomise[{name!r}] must run from a lower to a higher value that it can have, not {bounds}")
    return low, high


def _actuator_targets(model: Any, name: str, property_name: str, i: int) -> list[tuple[str, Any]]:
    """Return what a factor multiplies: an actuator's force for `gain`, and its force limit, if any, for `strength`."""
    force: list[tuple[str, Any]] = [("actuator_gainprm", (i, 0)), ("actuator_biasprm", (i, slice(3)))]
    if model.actuator_gaintype[i] != int(mujoco.mjtGain.mjGAIN_FIXED):
        raise UserError(f"randomise[{name!r}]: {model.actuator(i).name} has no fixed gain, as motors and servos have")
    if property_name == "gain" or not model.actuator_forcelimited[i]:
        return force
    return [("actuator_forcerange", i)]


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
