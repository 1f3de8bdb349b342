"""The Shadow hand turns a block to one random orientation after another. The model is Gymnasium-Robotics' own."""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
from jax.scipy.spatial.transform import Rotation

from farl_jax.tasks import Box, Feedback, Field, Mujoco, Sim, Start, Task
from farl_jax.tasks.extras import package_folder

XML = package_folder("gymnasium_robotics", extra="hand") / "envs/assets/hand/manipulate_block.xml"
SPEC = mujoco.MjSpec.from_file(str(XML))
SPEC.delete(SPEC.body("target"))  # only a marker; the target is in `extra`
MODEL = SPEC.compile()
PALM = jnp.array([1.0, 0.87, 0.17])
TOLERANCE = 0.4  # rad

FIELDS = (
    Field("joint_angles", range(24), "2 wrist and 22 finger joints, from the first finger to the thumb, rad"),
    Field("joint_velocities", range(24, 48), "as `joint_angles`, rad/s"),
    Field("block", range(48, 51), "the block's position from the middle of the palm, m"),
    Field("block_orientation", range(51, 55), "the block's quaternion (w, x, y, z)"),
    Field("block_velocity", range(55, 58), "m/s"),
    Field("block_spin", range(58, 61), "the block's angular velocity in its own frame, rad/s"),
    Field("turn", range(61, 64), "the rotation from the block's orientation to the target, as axis times angle, rad"),
)


def target(key: jax.Array) -> jax.Array:
    quaternion = jax.random.normal(key, (4,))
    return quaternion / jnp.linalg.norm(quaternion)


def turn(sim: Sim, wanted: jax.Array) -> jax.Array:
    block = Rotation.from_quat(jnp.roll(sim.qpos[27:31], -1))
    return (Rotation.from_quat(wanted) * block.inv()).as_rotvec()


def reset(key: jax.Array) -> Start:
    place, wanted = jax.random.split(key)
    qpos = jnp.asarray(MODEL.qpos0).at[24:26].add(jax.random.uniform(place, (2,), minval=-0.005, maxval=0.005))
    return Start({"qpos": qpos}, extra=target(wanted))


def update(before: Sim, action: jax.Array, after: Sim, key: jax.Array) -> jax.Array:
    return jnp.where(jnp.linalg.norm(turn(after, before.extra)) < TOLERANCE, target(key), before.extra)


def observe(sim: Sim) -> jax.Array:
    block = [sim.qpos[24:27] - PALM, sim.qpos[27:], sim.qvel[24:]]
    return jnp.concatenate([sim.qpos[:24], sim.qvel[:24], *block, turn(sim, sim.extra)])


def feedback(before: Sim, action: jax.Array, after: Sim) -> Feedback:
    angle, away = jnp.linalg.norm(turn(after, before.extra)), jnp.linalg.norm(after.qpos[24:27] - PALM)
    reached = angle < TOLERANCE
    return Feedback(
        native_reward=1 / (angle + 0.1) - 2 * away - 0.0002 * jnp.sum(action**2) + 50.0 * reached,
        terminated=away > 0.12,
        score=reached,
        info={"reached": reached},
    )


def for_mjx(model: Any) -> None:
    """MJX takes no margin on a mesh, and the forearm is the only one that collides."""
    model.geom("robot0:C_forearm").contype = 0


def task(access: str) -> Task:
    return Task(
        goal=(
            "Turn the block in the hand until it is within 0.4 rad of the target orientation; a new target is then "
            "drawn. A step lasts 0.04 s. The episode ends early if the block gets 0.12 m from the palm. Each action "
            "is a joint's target, from the low (-1) to the high (1) end of its range."
        ),
        outcome="targets reached",
        horizon=200,
        fields=FIELDS,
        actions=Box(tuple(MODEL.actuator(i).name.removeprefix("robot0:A_") for i in range(MODEL.nu))),
        dynamics=Mujoco(MODEL, 20, reset, {"iterations": 6, "ls_iterations": 8}, for_mjx, scaled=True, update=update),
        observe=observe,
        feedback=feedback,
    )
