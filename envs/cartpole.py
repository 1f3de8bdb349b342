"""Balance a pole on a cart: the smallest MuJoCo task, and a template for your own."""

import jax
import jax.numpy as jnp
import mujoco

from farl_jax.tasks import Box, Feedback, Field, Mujoco, Sim, Task

MODEL = mujoco.MjModel.from_xml_string("""
<mujoco>
  <option timestep="0.02"><flag constraint="disable"/></option>
  <worldbody>
    <body name="cart">
      <joint name="rail" type="slide" axis="1 0 0" damping="0.1"/>
      <geom type="box" size="0.15 0.1 0.05" mass="1"/>
      <body name="pole">
        <joint name="pivot" axis="0 1 0"/>
        <geom type="capsule" fromto="0 0 0 0 0 1" size="0.02" mass="0.1"/>
      </body>
    </body>
  </worldbody>
  <actuator><motor joint="rail" gear="10" ctrlrange="-1 1"/></actuator>
</mujoco>
""")
HORIZON = 200


def reset(key: jax.Array) -> tuple[jax.Array, jax.Array]:
    qpos, qvel = jax.random.uniform(key, (2, 2), minval=-0.05, maxval=0.05)
    return qpos, qvel


def feedback(before: Sim, action: jax.Array, after: Sim) -> Feedback:
    balanced = (jnp.abs(after.qpos[0]) < 2.4) & (jnp.abs(after.qpos[1]) < 0.2)
    return Feedback(native_reward=balanced, terminated=~balanced, score=balanced / HORIZON)


def task(access: str) -> Task:
    return Task(
        goal="Keep the pole within 0.2 rad of upright and the cart within 2.4 m of the centre.",
        outcome="share of the episode spent balanced",
        horizon=HORIZON,
        fields=(
            Field("position", 0, "cart position, m"),
            Field("angle", 1, "pole angle from upright, rad"),
            Field("velocity", 2, "cart velocity, m/s"),
            Field("angular_velocity", 3, "pole angular velocity, rad/s"),
        ),
        actions=Box(("push",)),
        dynamics=Mujoco(MODEL, substeps=1, reset=reset),
        observe=lambda sim: jnp.concatenate([sim.qpos, sim.qvel]),
        feedback=feedback,
        scored_by_reward=True,
    )
