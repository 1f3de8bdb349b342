"""Gymnasium's Ant-v4, scored by forward displacement. The model file is Gymnasium's own."""

from importlib.resources import files

import jax
import jax.numpy as jnp
import mujoco

from farl_jax.tasks import Box, Feedback, Field, Mujoco, Sim, Task

MODEL = mujoco.MjModel.from_xml_path(str(files("gymnasium") / "envs/mujoco/assets/ant.xml"))
SUBSTEPS = 5
DT = SUBSTEPS * MODEL.opt.timestep
TORSO = MODEL.body("torso").id
JOINTS = "hip and ankle of legs 1 to 4, in that order"

FIELDS = (
    Field("height", 0, "height of the torso's centre, m; about 0.55 when standing"),
    Field("orientation", range(1, 5), "torso quaternion (w, x, y, z); (1, 0, 0, 0) is upright, facing +x"),
    Field("joint_angles", range(5, 13), f"{JOINTS}, rad"),
    Field("velocity", range(13, 16), "torso velocity along the world's x, y and z, m/s"),
    Field("angular_velocity", range(16, 19), "torso angular velocity about its own x, y and z, rad/s"),
    Field("joint_velocities", range(19, 27), f"{JOINTS}, rad/s"),
)


def reset(key: jax.Array) -> tuple[jax.Array, jax.Array]:
    position, velocity = jax.random.split(key)
    noise = jax.random.uniform(position, (MODEL.nq,), minval=-0.1, maxval=0.1)
    return noise + MODEL.qpos0, 0.1 * jax.random.normal(velocity, (MODEL.nv,))


def observe(sim: Sim) -> jax.Array:
    return jnp.concatenate([sim.qpos[2:], sim.qvel])


def feedback(before: Sim, action: jax.Array, after: Sim) -> Feedback:
    velocity = (after.xpos[TORSO] - before.xpos[TORSO]) / DT
    control = -0.5 * jnp.sum(action**2)
    healthy = jnp.isfinite(observe(after)).all() & (after.qpos[2] >= 0.2) & (after.qpos[2] <= 1.0)
    return Feedback(
        native_reward=velocity[0] + 1.0 + control,
        terminated=~healthy,
        score=after.qpos[0] - before.qpos[0],
        info={
            "x_position": after.xpos[TORSO, 0],
            "y_position": after.xpos[TORSO, 1],
            "x_velocity": velocity[0],
            "y_velocity": velocity[1],
            "reward_forward": velocity[0],
            "reward_ctrl": control,
            "reward_survive": jnp.float32(1.0),
        },
    )


def task(access: str) -> Task:
    return Task(
        goal=(
            "Make the four-legged robot travel as far as it can along +x. A step lasts 0.05 s. The episode "
            "ends early if the torso's height leaves [0.2, 1.0] m. Actions are joint torques."
        ),
        outcome="forward displacement, m",
        horizon=1000,
        fields=FIELDS,
        actions=Box(tuple(f"{joint}_{leg}" for leg in (4, 1, 2, 3) for joint in ("hip", "ankle"))),
        dynamics=Mujoco(MODEL, SUBSTEPS, reset, mjx_options={"iterations": 4, "ls_iterations": 8}),
        observe=observe,
        feedback=feedback,
    )
