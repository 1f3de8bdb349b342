"""Names the quantities of a MuJoCo model's joints, sites, sensors and bodies, so that they can become fields.

`mujoco_task` builds its observation from them, and the adapters use them to name another library's observation.
"""

import keyword
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import mujoco

from farl_jax.tasks.mujoco_log import disable_default_log_file

disable_default_log_file()  # Every adapter imports this module, so this covers other libraries' use of MuJoCo.

# The arrays of `MjData` from which quantities are read.
ARRAYS = ("qpos", "qvel", "site_xpos", "sensordata", "xpos", "xquat")
_FREE, _BALL, _SLIDE = (int(getattr(mujoco.mjtJoint, f"mjJNT_{kind}")) for kind in ("FREE", "BALL", "SLIDE"))


class Quantity(NamedTuple):
    """A named part of an `MjData`, whose value is `getattr(data, array)[place]`. `doc` describes it in words."""

    name: str
    doc: str
    array: str
    place: Any


def identifier(name: str, taken: Iterable[str]) -> str:
    """Turn `name` into an identifier that can follow `obs.`, with a number appended if it is `taken` or reserved."""
    cleaned = re.sub(r"[\W_]+", "_", name, flags=re.ASCII).strip("_") or "value"
    stem = f"n{cleaned}" if cleaned[0].isdigit() else cleaned
    used, candidate, number = {*taken, "vector"}, stem, 1
    while candidate in used or keyword.iskeyword(candidate):
        number += 1
        candidate = f"{stem}_{number}"
    return candidate


def quantities(model: Any) -> list[Quantity]:
    """Return the model's quantities under unique names: joint positions and velocities, then sites, sensors, bodies."""
    by_name: dict[str, Quantity] = {}
    for quantity in _all_quantities(model):
        name = identifier(quantity.name, by_name)
        by_name[name] = quantity._replace(name=name)
    return list(by_name.values())


def _all_quantities(model: Any) -> Iterator[Quantity]:
    """Yield the quantities under their raw names. A body with a free joint is left out, because its joint covers it."""
    joints = [quantity for i in range(model.njnt) for quantity in _joint_quantities(model, i)]
    yield from sorted(joints, key=lambda quantity: quantity.array)
    for site in map(model.site, range(model.nsite)):
        if site.name:
            yield Quantity(site.name, f"position of the site {site.name} in the world, m", "site_xpos", site.id)
    for sensor in map(model.sensor, range(model.nsensor)):
        kind = mujoco.mjtSensor(int(sensor.type[0])).name.removeprefix("mjSENS_").lower()
        start, size = int(sensor.adr[0]), int(sensor.dim[0])
        place = start if size == 1 else slice(start, start + size)
        yield Quantity(sensor.name or f"{kind}_{sensor.id}", f"{kind} sensor", "sensordata", place)
    for body in map(model.body, range(1, model.nbody)):
        if body.name and _FREE not in model.jnt_type[model.jnt_bodyid == body.id].tolist():
            yield Quantity(f"{body.name}_position", f"position of the body {body.name}, m", "xpos", body.id)
            yield Quantity(f"{body.name}_orientation", f"quaternion (w, x, y, z) of {body.name}", "xquat", body.id)


def _joint_quantities(model: Any, i: int) -> Iterator[Quantity]:
    """Yield the position and velocity quantities of joint `i`. A free joint is named after its body."""
    kind, q, v = int(model.jnt_type[i]), int(model.jnt_qposadr[i]), int(model.jnt_dofadr[i])
    joint_name, body_name = model.joint(i).name, model.body(model.jnt_bodyid[i]).name
    name = (body_name or joint_name if kind == _FREE else joint_name or body_name) or f"joint_{i}"
    if kind == _FREE:
        yield Quantity(f"{name}_position", f"position of {name} in the world, m", "qpos", slice(q, q + 3))
        yield Quantity(f"{name}_velocity", f"velocity of {name} in the world's frame, m/s", "qvel", slice(v, v + 3))
        q, v = q + 3, v + 3
    if kind in (_FREE, _BALL):
        yield Quantity(f"{name}_orientation", f"quaternion (w, x, y, z) of {name}", "qpos", slice(q, q + 4))
        yield Quantity(f"{name}_spin", f"angular velocity of {name} in its own frame, rad/s", "qvel", slice(v, v + 3))
        return
    coordinate, unit = ("offset", "m") if kind == _SLIDE else ("angle", "rad")
    limits = ", from {:.3g} to {:.3g}".format(*model.jnt_range[i]) if model.jnt_limited[i] else ""
    yield Quantity(f"{name}_{coordinate}", f"{coordinate} of the joint {name}, {unit}{limits}", "qpos", q)
    yield Quantity(f"{name}_velocity", f"velocity of the joint {name}, {unit}/s", "qvel", v)
