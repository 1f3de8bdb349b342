"""A quadruped follows random velocity commands. The robot is Gymnasium's Ant."""

from importlib.resources import files

import jax
import jax.numpy as jnp
import mujoco
from jax.scipy.spatial.transform import Rotation

from farl_jax.tasks import Box, Feedback, Field, Mujoco, Sim, Start, Task

MODEL = mujoco.MjModel.from_xml_path(str(files("gymnasium") / "envs/mujoco/assets/ant.xml"))
STANDING = jnp.array([0, 0, 0.56, 1, 0, 0, 0, 0, 1, 0, -1, 0, -1, 0, 1])
COMMAND_STEPS = 100

FIELDS = (
    Field("command", range(3), "the wanted forward and leftward speed, m/s, and rate of turn, rad/s"),
    Field("motion", range(3, 6), "the torso's own forward and leftward speed, and rate of turn"),
    Field("height", 6, "height of the torso's centre, m; about 0.55 when standing"),
    Field("climb", 7, "the torso's speed along its own vertical, m/s"),
    Field("sway", range(8, 10), "rates of roll and pitch, rad/s"),
    Field("up", range(10, 13), "the world's vertical in the torso's frame; (0, 0, 1) is upright"),
    Field("joint_angles", range(13, 21), "hip and ankle of legs 1 to 4, rad"),
    Field("joint_velocities", range(21, 29), "as `joint_angles`, rad/s"),
)


def command(key: jax.Array) -> jax.Array:
    return jax.random.uniform(key, (3,), minval=-1.0) * jnp.array([1.5, 1.0, 1.0])


def reset(key: jax.Array) -> Start:
    joints, wanted = jax.random.split(key)
    qpos = STANDING.at[7:].add(jax.random.uniform(joints, (8,), minval=-0.1, maxval=0.1))
    return Start({"qpos": qpos}, extra=(command(wanted), 0))


def update(before: Sim, action: jax.Array, after: Sim, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    wanted, t = before.extra
    return jnp.where((t + 1) % COMMAND_STEPS == 0, command(key), wanted), t + 1


def observe(sim: Sim) -> jax.Array:
    to_torso = Rotation.from_quat(jnp.roll(sim.qpos[3:7], -1)).inv()
    velocity, spin, up = to_torso.apply(sim.qvel[:3]), sim.qvel[3:6], to_torso.apply(jnp.array([0.0, 0, 1]))
    torso = [velocity[:2], spin[2:], sim.qpos[2:3], velocity[2:], spin[:2], up]
    return jnp.concatenate([sim.extra[0], *torso, sim.qpos[7:], sim.qvel[6:]])


def feedback(before: Sim, action: jax.Array, after: Sim) -> Feedback:
    now = observe(after)
    error = (now[3:6] - before.extra[0]) ** 2
    tracking = jnp.exp(-error[:2].sum() / 0.25) + 0.5 * jnp.exp(-error[2] / 0.25)
    return Feedback(
        native_reward=tracking - 0.05 * jnp.sum(action**2),
        terminated=(now[12] < 0.3) | (now[6] > 1.2),
        score=1 / (1 + error.sum() / 0.25),
    )


def task(access: str) -> Task:
    return Task(
        goal=(
            "Make the four-legged robot's `motion` follow its `command`, which changes every 100 steps. A step lasts "
            "0.05 s. The episode ends early if the robot tips over or jumps above 1.2 m. Actions are joint torques."
        ),
        outcome="mean tracking, which is 1 with no error and 1/2 at an error of 0.5",
        horizon=400,
        fields=FIELDS,
        actions=Box(tuple(f"{joint}_{leg}" for leg in (4, 1, 2, 3) for joint in ("hip", "ankle"))),
        dynamics=Mujoco(MODEL, 5, reset, {"iterations": 4, "ls_iterations": 8}, update=update),
        observe=observe,
        feedback=feedback,
        total="mean",
    )
