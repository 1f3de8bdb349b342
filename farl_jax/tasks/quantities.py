"""The named quantities of a MuJoCo model: what its joints, sites, bodies and sensors are called as fields."""

import keyword
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import mujoco

ARRAYS = ("qpos", "qvel", "site_xpos", "sensordata", "xpos", "xquat")
_FREE, _BALL, _SLIDE = (int(getattr(mujoco.mjtJoint, f"mjJNT_{kind}")) for kind in ("FREE", "BALL", "SLIDE"))


class Quantity(NamedTuple):
    """`getattr(data, array)[place]`."""

    name: str
    doc: str
    array: str
    place: Any


def identifier(name: str, taken: Iterable[str]) -> str:
    """A name that a program can write after `obs.`, and that is not `taken`."""
    plain = re.sub(r"[\W_]+", "_", name, flags=re.ASCII).strip("_") or "value"
    stem = f"n{plain}" if plain[0].isdigit() else plain
    used, found, number = {*taken, "vector"}, stem, 1
    while found in used or keyword.iskeyword(found):
        number += 1
        found = f"{stem}_{number}"
    return found


def quantities(model: Any) -> list[Quantity]:
    """The joints' positions and velocities, then named sites, sensors and bodies."""
    found: dict[str, Quantity] = {}
    for quantity in _all(model):
        name = identifier(quantity.name, found)
        found[name] = quantity._replace(name=name)
    return list(found.values())


def _all(model: Any) -> Iterator[Quantity]:
    joints = [quantity for i in range(model.njnt) for quantity in _of_joint(model, i)]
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


def _of_joint(model: Any, i: int) -> Iterator[Quantity]:
    kind, q, v = int(model.jnt_type[i]), int(model.jnt_qposadr[i]), int(model.jnt_dofadr[i])
    own, body = model.joint(i).name, model.body(model.jnt_bodyid[i]).name
    name = (body or own if kind == _FREE else own or body) or f"joint_{i}"
    if kind == _FREE:
        yield Quantity(f"{name}_position", f"position of {name} in the world, m", "qpos", slice(q, q + 3))
        yield Quantity(f"{name}_velocity", f"velocity of {name} in the world's frame, m/s", "qvel", slice(v, v + 3))
        q, v = q + 3, v + 3
    if kind in (_FREE, _BALL):
        yield Quantity(f"{name}_orientation", f"quaternion (w, x, y, z) of {name}", "qpos", slice(q, q + 4))
        yield Quantity(f"{name}_spin", f"angular velocity of {name} in its own frame, rad/s", "qvel", slice(v, v + 3))
        return
    what, unit = ("offset", "m") if kind == _SLIDE else ("angle", "rad")
    limits = ", from {:.3g} to {:.3g}".format(*model.jnt_range[i]) if model.jnt_limited[i] else ""
    yield Quantity(f"{name}_{what}", f"{what} of the joint {name}, {unit}{limits}", "qpos", q)
    yield Quantity(f"{name}_velocity", f"velocity of the joint {name}, {unit}/s", "qvel", v)
