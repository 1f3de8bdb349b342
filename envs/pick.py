"""A Franka Panda lifts a cube to a target. Copy this file to pose a manipulation task for your own robot.

The model is MuJoCo Menagerie's, under the Apache-2.0 licence, which is in the model's folder.
"""

from typing import Any

import jax.numpy as jnp

from farl_jax.tasks import EndEffector, Evaluator, Metric, Task, menagerie, mujoco_task


def reached(step: Any) -> Any:
    return jnp.linalg.norm(step.next_obs.gripper - step.next_obs.box_position) < 0.04


def grasped(step: Any) -> Any:
    is_open = step.next_obs.finger_joint1_offset > 0.01  # Closed fingers touch each other.
    return reached(step) & is_open & (step.next_obs.fingers_contact.min() > 0)


def lifted(step: Any) -> Any:
    return step.next_obs.box_position[2] > 0.07


def at_target(step: Any) -> Any:
    return jnp.linalg.norm(step.next_obs.box_position - step.next_obs.mocap_target_position) < 0.05


def task(access: str) -> Task:
    evaluator = Evaluator(
        "1 if the cube is within 5 cm of the target at the episode's end",
        at_target,
        "last",
        milestones={
            "reach": ("the gripper is within 4 cm of the cube's centre", reached),
            "grasp": ("it is, and the cube is between the fingers and touches both", grasped),
            "lift": ("the cube is 4 cm off the floor", lifted),
        },
        metrics={"power": Metric("mean mechanical power, W", lambda step: step.next_obs.power)},
    )
    return mujoco_task(
        menagerie("franka_emika_panda/mjx_single_cube.xml"),
        goal="Pick up the cube, `box`, and hold it at `mocap_target_position`. The last action opens the gripper.",
        evaluator=evaluator,
        seconds=5,
        control_hz=10,
        keyframe="home",
        actions=EndEffector("gripper", 0.03, low=(0.5, -0.15, 0.025), high=(0.72, 0.15, 0.35)),
        groups={"fingers": ("left_finger_pad", "right_finger_pad")},
        observed=["gripper", "finger_joint1_offset", "fingers_contact", "box_position", "mocap_target_position"],
        reward_only=["power"],
        randomise={
            "box.pos": ((0.55, -0.1, 0.03), (0.7, 0.1, 0.03)),
            "mocap_target.pos": ((0.55, -0.1, 0.15), (0.7, 0.1, 0.3)),
        },
    )
