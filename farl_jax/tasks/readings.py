"""Defines the fields that `mujoco_task` computes on request: contacts, torques, and motion in a body's own frame.

Some need sensors, which are added to the model only if such a field is asked for.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from farl_jax.errors import UserError, unknown
from farl_jax.tasks.dynamics import Sim
from farl_jax.tasks.interface import Kind
from farl_jax.tasks.quantities import identifier

Groups = Mapping[str, Sequence[str]]
_SENSOR, _OBJECT, _JOINT = mujoco.mjtSensor, mujoco.mjtObj, mujoco.mjtJoint


class Reading(NamedTuple):
    """A field that is computed from the simulator's state.

    Attributes:
        name: The field's name.
        doc: Its meaning in words.
        read: A function `read(sim)` that returns its value.
        kind: What the values are, or None to leave that to the proposer.
        touching: For a time in the air, a function that tells whether there is contact, and so resets the time.
    """

    name: str
    doc: str
    read: Callable[[Sim], jax.Array]
    kind: Kind | None = None
    touching: Callable[[Sim], jax.Array] | None = None


class Sensors:
    """Adds sensors to a model's `MjSpec`, each at most once, and finds their values in `sensordata`."""

    def __init__(self, spec: Any, model: Any) -> None:
        self._spec, self._size, self._places = spec, model.nsensordata, dict[Any, np.ndarray]()

    @property
    def added(self) -> bool:
        """Whether any sensor has been added."""
        return bool(self._places)

    def reader(self, kind: Any, owner: Any, names: Any, size: int = 1) -> Callable[[Sim], jax.Array]:
        """Return a function that reads a sensor on each named element, as an array of shape [*names' shape, size]."""
        for name in np.ravel(names).tolist():
            if (kind, name) not in self._places:
                sensor = self._spec.add_sensor(type=kind, objtype=owner, objname=name)
                if kind == _SENSOR.mjSENS_CONTACT:
                    sensor.intprm = [1 << int(mujoco.mjtConDataField.mjCONDATA_FOUND), 0, 1]
                self._places[kind, name], self._size = self._size + np.arange(size), self._size + size
        places = np.reshape([self._places[kind, name] for name in np.ravel(names).tolist()], (*np.shape(names), size))
        return lambda sim: sim.sensordata[places]


def available_readings(spec: Any, model: Any, groups: Groups, sensors: Sensors) -> dict[str, Callable[[], Reading]]:
    """Return a function that makes each reading, by its name. Calling one adds the sensors that it needs to `spec`."""
    geoms = {name: name for i in range(model.ngeom) if (name := model.geom(i).name)}
    for group, members in groups.items():
        if isinstance(members, str) or not members:
            raise UserError(f"the group {group!r} must be a list of the names of geoms")
        for member in set(members) - geoms.keys():
            raise UserError(f"the group {group!r} has an {unknown('geom', member, geoms)}")
    makers = [*_joint_readings(spec, model, sensors)]
    for body in map(model.body, range(1, model.nbody)):
        makers += _body_readings(model, body) if body.name else []
    for name, members in {**geoms, **groups}.items():
        makers += _geom_readings(name, members, sensors)
    named = {identifier(name, ()): make for name, make in makers}
    return {name: functools.partial(make, name) for name, make in named.items()}


Makers = Iterator[tuple[str, Callable[[str], Reading]]]


def _joint_readings(spec: Any, model: Any, sensors: Sensors) -> Makers:
    """Yield the readings of all hinges and slides together."""
    joints = np.flatnonzero(np.isin(model.jnt_type, [int(_JOINT.mjJNT_HINGE), int(_JOINT.mjJNT_SLIDE)]))
    if not joints.size:
        return
    names, elements = [model.joint(i).name or f"joint_{i}" for i in joints], {j.id: j for j in spec.joints}
    positions, velocities, order = model.jnt_qposadr[joints], model.jnt_dofadr[joints], "in the order of `joint_angles`"

    def torques(name: str) -> Reading:
        for i, joint_name in zip(joints, names, strict=True):
            elements[i].name = joint_name  # A sensor finds its joint by name.
        read = sensors.reader(_SENSOR.mjSENS_JOINTACTFRC, _OBJECT.mjOBJ_JOINT, names)
        return Reading(name, f"the actuators' torque on each joint, N·m, {order}", lambda sim: read(sim)[:, 0], "level")

    def power(name: str) -> Reading:
        read, doc = torques(name).read, "mechanical power, the sum over the joints of |torque * velocity|, W"
        return Reading(name, doc, lambda sim: jnp.abs(read(sim) * sim.qvel[velocities]).sum(), "level")

    doc = f"rad, or m for a slide, of the joints {', '.join(names)}"
    yield "joint_angles", lambda name: Reading(name, doc, lambda sim: sim.qpos[positions], "angle")
    yield "joint_velocities", lambda n: Reading(n, f"rad/s, {order}", lambda s: s.qvel[velocities], "angular_velocity")
    yield "torques", torques
    yield "power", power


def _body_readings(model: Any, body: Any) -> Makers:
    """Yield a body's height and gravity and, if it has a free joint, its velocities in its own frame."""
    name, i, joint = body.name, body.id, int(body.jntadr[0])

    def gravity(sim: Sim) -> jax.Array:
        return _in_frame(sim.xquat[i], jnp.array([0.0, 0, -1]))

    doc = f"the direction of gravity in the frame of {name}; (0, 0, -1) is upright"
    yield f"{name}_gravity", lambda field: Reading(field, doc, gravity, "direction")
    yield f"{name}_height", lambda field: Reading(field, f"height of {name}, m", lambda sim: sim.xpos[i, 2], "level")
    if joint < 0 or model.jnt_type[joint] != _JOINT.mjJNT_FREE:
        return
    v = int(model.jnt_dofadr[joint])

    def velocity(sim: Sim) -> jax.Array:
        return _in_frame(sim.xquat[i], sim.qvel[v : v + 3])

    def motion(sim: Sim) -> jax.Array:
        return jnp.append(velocity(sim)[:2], sim.qvel[v + 5])

    velocity_doc = f"forward, leftward and upward velocity of {name} in its own frame, m/s"
    motion_doc = f"forward and leftward velocity of {name} in its own frame, m/s, and its rate of turn, rad/s"
    yield f"{name}_local_velocity", lambda field: Reading(field, velocity_doc, velocity, "velocity")
    yield f"{name}_motion", lambda field: Reading(field, motion_doc, motion, "velocity")


def _geom_readings(name: str, geoms: str | Sequence[str], sensors: Sensors) -> Makers:
    """Yield the readings of one geom, which are scalars, or of a group, which have an entry for each geom."""
    what = geoms if isinstance(geoms, str) else f"each of {', '.join(geoms)}"

    def contact(field: str) -> Reading:
        found = sensors.reader(_SENSOR.mjSENS_CONTACT, _OBJECT.mjOBJ_GEOM, geoms)
        return Reading(
            field, f"1 if {what} touches anything, else 0", lambda sim: 1.0 * (found(sim)[..., 0] > 0), "count"
        )

    def slip(field: str) -> Reading:
        touches, velocity = (
            contact(field).read,
            sensors.reader(_SENSOR.mjSENS_FRAMELINVEL, _OBJECT.mjOBJ_GEOM, geoms, 3),
        )
        doc = f"horizontal speed of {what} while it touches anything, else 0, m/s"
        return Reading(field, doc, lambda sim: touches(sim) * jnp.linalg.norm(velocity(sim)[..., :2], axis=-1), "level")

    def air_time(field: str) -> Reading:
        doc = f"time since {what} last touched anything, s"
        return Reading(field, doc, lambda sim: sim.extra["air_times"][field], "level", contact(field).read)

    def height(field: str) -> Reading:
        position = sensors.reader(_SENSOR.mjSENS_FRAMEPOS, _OBJECT.mjOBJ_GEOM, geoms, 3)
        return Reading(field, f"height of the centre of {what}, m", lambda sim: position(sim)[..., 2], "level")

    yield from ((f"{name}_{make.__name__}", make) for make in (contact, slip, air_time, height))


def _in_frame(quaternion: jax.Array, vector: jax.Array) -> jax.Array:
    """Express a vector of the world's frame in the frame with this orientation (w, x, y, z)."""
    twice = 2 * jnp.cross(vector, quaternion[1:])
    return vector + quaternion[0] * twice + jnp.cross(twice, quaternion[1:])
