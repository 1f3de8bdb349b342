"""Names the values of a Playground robot's observation, which are often noisy, or measured from a pose or a point.

`naming.py` finds only exact copies, one value at a time. Here whole blocks of values are compared with the quantities
of the robot's state, which also finds a vector under noise in which one entry hardly moves.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np

from farl_jax.tasks.adapters.naming import UNNAMED, SampledQuantities, model_quantities, tree_quantities
from farl_jax.tasks.interface import Field
from farl_jax.tasks.quantities import ARRAYS, identifier

_EXACT = 1e-5  # A block that differs from a quantity by less than this share of its size is a copy of it.
_NOISY = 0.25  # The most that noise may add to a block's variance, as a share of it.


class _Block(NamedTuple):
    """A quantity that a block of `size` values shows. `noise` is the share of their variance that it leaves open."""

    name: str
    doc: str
    size: int
    noise: float


def robot_quantities(model: Any, before: Any, after: Any) -> SampledQuantities:
    """Return what a robot's observation may be made of, from sampled Playground states before and after a step."""
    data, found = after.data, dict[str, tuple[str, Any]]()
    joints = np.flatnonzero(np.isin(model.jnt_type, (mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE)))
    is_driven = model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT
    for kind, chosen in (("joint", joints), ("actuated_joint", model.actuator_trnid[is_driven, 0])):
        names = ", ".join(model.joint(i).name for i in chosen)
        found[f"{kind}_angles"] = f"rad, or m for a slide, of {names}", data.qpos[:, model.jnt_qposadr[chosen]]
        found[f"{kind}_velocities"] = f"rad/s or m/s, of {names}", data.qvel[:, model.jnt_dofadr[chosen]]
    found["controls"] = "each actuator's control, in the order of the actions", data.ctrl
    found["actuator_forces"] = "each actuator's torque or force, in the order of the actions", data.actuator_force
    if is_driven.all():
        errors = data.ctrl - found["actuated_joint_angles"][1]
        found["control_errors"] = "each actuator's control minus its joint's position", errors
        found["joint_errors"] = "each actuated joint's position minus its control", -errors
    found |= model_quantities(model, {array: getattr(data, array) for array in ARRAYS})
    found |= (info := tree_quantities(after.info))
    # Many environments observe first, and only then update their last action and their command. The space only
    # keeps these keys apart, and is dropped from a field's name.
    found |= {f"{name} ": (f"{doc} before the step", x) for name, (doc, x) in tree_quantities(before.info).items()}
    # Of frames that turn together, the first gives its name, and one with a sensor is the most likely to be meant.
    order = [*model.sensor_objid[model.sensor_objtype == mujoco.mjtObj.mjOBJ_SITE], *range(model.nsite)]
    sites = {model.site(i).name: (data.site_xpos[:, i], data.site_xmat[:, i]) for i in order}
    bodies = {model.body(i).name: (data.xpos[:, i], data.xmat[:, i]) for i in range(1, model.nbody)}
    frames = sites | {name: frame for name, frame in bodies.items() if name not in sites}
    frames.pop("", None)
    for name, (_, rotation) in frames.items():
        found[f"{name}_gravity"] = f"the direction of gravity in the frame of {name}", -rotation[:, 2]
        found[f"{name}_rotation"] = f"the last two rows of the rotation matrix of {name}", rotation[:, 1:]
    points = {name: position for name, (position, _) in frames.items()}
    points |= {name: x for name, (_, x) in info.items() if name.endswith("pos") and x.shape[1:] == (3,)}
    for (start, a), (end, b) in itertools.permutations(points.items(), 2):
        found[f"{start}_to_{end}"] = f"the position of {end} minus that of {start}, m", np.subtract(b, a)
    return found


def robot_fields(
    seen: np.ndarray, hidden: np.ndarray, named: SampledQuantities, exact: Sequence[Field]
) -> tuple[Field, ...]:
    """Return the fields of an observation that has the values `seen`, and then for rewards only the values `hidden`.

    Both have the shape [samples, size]. The fields that are `exact` copies keep their names, which programs may use.
    """
    flat = {name: (doc, np.asarray(x, float).reshape(len(seen), -1)) for name, (doc, x) in named.items()}
    fields, covered = list(exact), {i for field in exact if field.doc != UNNAMED for i in np.ravel(field.index)}
    for values, first, reward_only in ((seen, 0, False), (hidden, seen.shape[1], True)):
        for start, block in _blocks(values.astype(float), flat):
            index = range(first + start, first + start + block.size)
            is_named = block.doc != UNNAMED
            if reward_only or (is_named and not covered.issuperset(index)):
                name = identifier(block.name if is_named else f"values_{index[0]}", (field.name for field in fields))
                fields.append(Field(name, index if block.size > 1 else index[0], block.doc, reward_only=reward_only))
    return tuple(_with_parts(field, fields) for field in sorted(fields, key=lambda field: np.min(field.index)))


def _with_parts(field: Field, fields: Sequence[Field]) -> Field:
    """Say in the description of an unnamed field which named ones it holds."""
    own = set(np.ravel(field.index))
    parts = [other.name for other in fields if other.doc != UNNAMED and own.issuperset(np.ravel(other.index))]
    return dataclasses.replace(field, doc=f"includes {', '.join(parts)}") if field.doc == UNNAMED and parts else field


def _blocks(values: np.ndarray, flat: SampledQuantities) -> list[tuple[int, _Block]]:
    """Divide values [samples, size] into blocks from left to right, and return each with its first index."""
    blocks: list[tuple[int, _Block]] = []
    start = 0
    while start < values.shape[1]:
        matches = filter(None, (_match(values[:, start:], name, *quantity) for name, quantity in flat.items()))
        block = min(matches, key=lambda block: (block.noise, -block.size), default=_Block("", UNNAMED, 1, 1.0))
        if block.doc == UNNAMED and blocks and (last := blocks[-1])[1].doc == UNNAMED:
            blocks[-1] = last[0], block._replace(size=last[1].size + 1)
        else:
            blocks.append((start, block))
        start += block.size
    return blocks


def _match(values: np.ndarray, name: str, doc: str, quantity: np.ndarray) -> _Block | None:
    """Return how the first of some values [samples, size] show a quantity [samples, entries], if they do."""
    block = values[:, : quantity.shape[1]]
    if block.shape != quantity.shape or not np.isfinite(quantity).all() or not (spread := block.var(axis=0).sum()):
        return None
    error, size, tolerance = block - quantity, block.shape[1], _EXACT * (1 + np.abs(block).max())
    if np.abs(error).max() < min(tolerance, 1e-3 * np.sqrt(spread)):
        return _Block(name, doc, size, 0.0)
    # Without an exact copy, one or two values could be taken for too many things.
    if size < 3 or (noise := error.var(axis=0).sum() / spread) > _NOISY:
        return None
    sd, offset = np.sqrt(error.var(axis=0).mean()), error.mean(axis=0)
    if is_shifted := np.abs(offset).max() > max(sd, tolerance):
        name, doc = f"{name}_change", f"{doc}, minus {np.round(-offset, 2).tolist()}"
    if sd > tolerance:
        name, doc = f"noisy_{name}", f"{doc}; it differs from that by an SD of {sd:.2g}"
    return _Block(name, doc, size, max(noise, _EXACT) + _EXACT * is_shifted)
