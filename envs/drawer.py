"""An arm hooks a drawer's handle and pulls it open."""

from typing import Any

import jax.numpy as jnp

from farl_jax.tasks import Evaluator, Task, mujoco_task

MODEL = """
<mujoco>
  <compiler angle="radian"/>
  <option timestep="0.005" integrator="implicitfast"/>
  <default>
    <joint damping="6" armature="0.05"/>
    <geom type="capsule" size="0.025" contype="0" conaffinity="0"/>
    <position kp="80" forcerange="-20 20" inheritrange="1"/>
    <default class="hook"><geom size="0.01" contype="1"/></default>
    <default class="solid"><geom size="0.01" conaffinity="1"/></default>
  </default>
  <worldbody>
    <body name="upper_arm" pos="0 0 0.4" gravcomp="1">
      <joint name="waist" axis="0 0 1" range="-0.8 0.8"/>
      <joint name="shoulder" axis="0 1 0" range="-1.8 0"/>
      <geom fromto="0 0 0 0.35 0 0"/>
      <body name="forearm" pos="0.35 0 0" gravcomp="1">
        <joint name="elbow" axis="0 1 0" range="0.6 2.6"/>
        <geom fromto="0 0 0 0.3 0 0" size="0.02"/>
        <body name="hook" pos="0.3 0 0" gravcomp="1">
          <joint name="wrist" axis="0 1 0" range="-1.6 0.4"/>
          <geom class="hook" fromto="0 0 0 0.08 0 0"/>
          <geom class="hook" fromto="0.08 0 0 0.08 0 -0.07"/>
          <site name="tip" pos="0.08 0 -0.05"/>
        </body>
      </body>
    </body>
    <body name="cabinet" pos="0.67 0 0.3">
      <geom type="box" pos="0.17 0 0" size="0.15 0.2 0.1"/>
      <body name="drawer">
        <joint name="drawer" type="slide" axis="-1 0 0" range="0 0.25" damping="5"/>
        <geom class="solid" type="box" size="0.01 0.18 0.08" mass="1"/>
        <geom class="solid" fromto="-0.07 -0.1 0 -0.07 0.1 0"/>
        <geom class="solid" fromto="0 -0.1 0 -0.07 -0.1 0"/>
        <geom class="solid" fromto="0 0.1 0 -0.07 0.1 0"/>
        <site name="handle" pos="-0.04 0 0"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position name="waist" joint="waist"/><position name="shoulder" joint="shoulder"/>
    <position name="elbow" joint="elbow"/><position name="wrist" joint="wrist"/>
  </actuator>
  <keyframe><key name="ready" qpos="0 -1.1 1.7 -0.6 0"/></keyframe>
</mujoco>
"""


def distance(step: Any) -> Any:
    return jnp.linalg.norm(step.next_obs.tip - step.next_obs.handle)


def is_open(step: Any) -> Any:
    return step.next_obs.drawer_offset > 0.2


def native_reward(step: Any) -> Any:
    near = 1 / (1 + (distance(step) / 0.1) ** 2)
    return near + 10 * step.next_obs.drawer_offset + is_open(step) - 0.01 * jnp.sum(step.action**2)


def task(access: str) -> Task:
    milestones = {
        "reach": ("the hook's tip came within 0.05 m of the gap behind the handle", lambda step: distance(step) < 0.05),
        "pull": ("the drawer came out by 0.05 m", lambda step: step.next_obs.drawer_offset > 0.05),
        "open": ("the drawer came out by 0.2 m", is_open),
    }
    return mujoco_task(
        MODEL,
        goal="Hook the drawer's handle and pull the drawer out by 0.2 m. Actions are the joints' target angles.",
        evaluator=Evaluator("success at any step", score=is_open, total="max", milestones=milestones),
        seconds=4,
        keyframe="ready",
        randomise={"cabinet.pos": ([0.63, -0.15, 0.25], [0.7, 0.15, 0.35]), "waist.qpos": (-0.3, 0.3)},
        native_reward=native_reward,
        mjx_options={"iterations": 6, "ls_iterations": 8},
    )
