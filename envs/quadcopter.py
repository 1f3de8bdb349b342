"""A quadcopter flies to a target and hovers there."""

from typing import Any

import jax.numpy as jnp

from farl_jax.tasks import Evaluator, Task, mujoco_task

# Each rotor carries its quarter of the weight at half throttle, and twists the frame as it spins.
ROTORS = {"front": (1, 0, 1), "left": (0, 1, -1), "back": (-1, 0, 1), "right": (0, -1, -1)}
SITES = "".join(f'<site name="{n}" pos="{0.15 * x} {0.15 * y} 0" size="0.04"/>' for n, (x, y, _) in ROTORS.items())
MOTORS = "".join(
    f'<motor name="{n}" site="{n}" gear="0 0 1 0 0 {0.02 * spin}" ctrlrange="1.4525 3.4525"/>'
    for n, (_, _, spin) in ROTORS.items()
)
MODEL = f"""
<mujoco>
  <option timestep="0.005"><flag constraint="disable"/></option>
  <worldbody>
    <site name="target" pos="0 0 2" size="0.05" rgba="0 1 0 0.5"/>
    <body name="craft" pos="0 0 2">
      <joint type="free" damping="0.1"/>
      <geom type="box" size="0.17 0.17 0.02" mass="1"/>
      {SITES}
    </body>
  </worldbody>
  <actuator>{MOTORS}</actuator>
</mujoco>
"""


def distance(step: Any) -> Any:
    return jnp.linalg.norm(step.next_obs.craft_position - step.next_obs.target)


def uprightness(step: Any) -> Any:
    return 1 - 2 * jnp.sum(step.next_obs.craft_orientation[1:3] ** 2)


def native_reward(step: Any) -> Any:
    steady = 1 / (1 + jnp.sum(step.next_obs.craft_spin**2))
    return (1 + 0.5 * uprightness(step) + 0.5 * steady) / (1 + distance(step) ** 2)


def task(access: str) -> Task:
    return mujoco_task(
        MODEL,
        goal=(
            "Fly the quadcopter to the target and hover there. Actions are the rotors' thrusts; 0 on all of them "
            "carries its weight. The episode ends early if it turns over or strays 3 m from the target."
        ),
        evaluator=Evaluator(
            "mean closeness to the target, which is 1 on it and 1/2 at 0.3 m",
            score=lambda step: 1 / (1 + (distance(step) / 0.3) ** 2),
            total="mean",
            ends=lambda step: (distance(step) > 3) | (uprightness(step) < 0),
        ),
        seconds=6,
        control_hz=25,
        randomise={"target.pos": ([-1, -1, 1.2], [1, 1, 2.8]), "craft.pos": ([-0.2, -0.2, 1.8], [0.2, 0.2, 2.2])},
        observed=["craft_position", "craft_orientation", "craft_velocity", "craft_spin", "target"],
        native_reward=native_reward,
    )
