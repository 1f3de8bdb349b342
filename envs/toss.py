"""One Shadow hand passes a ball to another that faces it, as in Bi-DexHands' HandOver.

The hand's model is Gymnasium-Robotics' own.
"""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from farl_jax.tasks import Box, Feedback, Field, Mujoco, Sim, Start, Task
from farl_jax.tasks.extras import package_folder

XML = package_folder("gymnasium_robotics", extra="hand") / "envs/assets/hand/manipulate_block.xml"
MIDDLE = np.array([1.0, 0.75, 0.17])  # Between the two hands' fingertips, at the height of a ball in a palm.
PALM = np.array([0, 0.11, 0])  # The first hand's, from there.


def two_hands() -> Any:
    spec, other = mujoco.MjSpec.from_file(str(XML)), mujoco.MjSpec.from_file(str(XML))
    for name in ("target", "object"):
        spec.delete(spec.body(name))
    turned = spec.worldbody.add_frame(pos=2 * MIDDLE * [1, 1, 0], quat=[0, 0, 0, 1])
    turned.attach_body(other.body("robot0:hand mount"), "second/")
    ball = spec.worldbody.add_body(name="ball", pos=MIDDLE + PALM + [0, 0, 0.03])
    ball.add_freejoint()
    ball.add_geom(size=[0.03, 0, 0], density=500, condim=4, rgba=[1, 0.3, 0.2, 1])
    return spec.compile()


MODEL = two_hands()
FIELDS = (
    Field("first_angles", range(24), "the first hand's 2 wrist and 22 finger joints, ending with the thumb's, rad"),
    Field("second_angles", range(24, 48), "the second hand's, rad"),
    Field("first_velocities", range(48, 72), "as `first_angles`, rad/s"),
    Field("second_velocities", range(72, 96), "as `second_angles`, rad/s"),
    Field("ball", range(96, 99), "the ball's position from the middle between the hands, m", kind="point"),
    Field("ball_velocity", range(99, 102), "m/s", kind="velocity"),
    Field("target", range(102, 105), "where the ball should be, in the second hand's palm, m", kind="point"),
)


def reset(key: jax.Array) -> Start:
    shift = jax.random.uniform(key, (2,), minval=-0.005, maxval=0.005)
    return Start({"qpos": jnp.asarray(MODEL.qpos0).at[48:50].add(shift)})


def observe(sim: Sim) -> jax.Array:
    return jnp.hstack([sim.qpos[:48], sim.qvel[:48], sim.qpos[48:51] - MIDDLE, sim.qvel[48:51], -PALM])


def feedback(before: Sim, action: jax.Array, after: Sim) -> Feedback:
    ball = after.qpos[48:51] - MIDDLE
    left, dropped = jnp.linalg.norm(ball + PALM), ball[2] < -0.12
    milestones = {"leave": ball[1] < PALM[1] / 2, "cross": (ball[1] < 0) & (ball[2] > -0.04), "arrive": left < 0.03}
    return Feedback(jnp.exp(-10 * left), dropped, milestones["arrive"], milestones)


def for_mjx(model: Any) -> None:
    """MJX takes no margin on a mesh, and the forearms are the only ones that collide."""
    for hand in ("", "second/"):
        model.geom(f"{hand}robot0:C_forearm").contype = 0


def task(access: str) -> Task:
    joints = [MODEL.actuator(i).name.removeprefix("robot0:A_") for i in range(MODEL.nu // 2)]
    return Task(
        goal=(
            "Two hands face each other along y, palms up. Pass the ball from the first to the target in the second. "
            "The episode ends if the ball falls. A step lasts 0.04 s. Each action is a joint's target, from the low "
            "(-1) to the high (1) end of its range."
        ),
        outcome="1 if the ball is within 3 cm of the target at the episode's end",
        total="last",
        milestones={
            "leave": "the ball moved a quarter of the way",
            "cross": "it passed the middle at the height of the hands",
            "arrive": "it came within 3 cm of the target",
        },
        horizon=50,
        fields=FIELDS,
        actions=Box(tuple(f"{hand}_{joint}" for hand in ("first", "second") for joint in joints)),
        dynamics=Mujoco(MODEL, 20, reset, {"iterations": 6, "ls_iterations": 8}, for_mjx, scaled=True),
        observe=observe,
        feedback=feedback,
    )
