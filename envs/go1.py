"""A Unitree Go1 follows a joystick. Copy this file to pose a locomotion task for your own robot.

The model is MuJoCo Menagerie's, under Unitree Robotics' BSD-3-Clause licence, which is in the model's folder.
"""

from typing import Any

import jax.numpy as jnp

from farl_jax.tasks import Command, Evaluator, Metric, Offsets, Pushes, Task, menagerie, mujoco_task

FEET = ("FR", "FL", "RR", "RL")


def tracking(step: Any) -> Any:
    return jnp.exp(-jnp.sum((step.next_obs.trunk_motion - step.obs.command) ** 2) / 0.25)


def fallen(step: Any) -> Any:
    return (step.next_obs.trunk_gravity[2] > -0.5) | (step.next_obs.trunk_height < 0.15)


def native_reward(step: Any) -> Any:
    """The reward that Isaac Gym's authors wrote for their Anymal, which follows a joystick too."""
    error = (step.next_obs.trunk_motion - step.obs.command) ** 2
    followed = jnp.exp(-error[:2].sum() / 0.25) + 0.5 * jnp.exp(-error[2] / 0.25)
    return jnp.maximum(followed - 2.5e-5 * jnp.sum(step.next_obs.torques**2), 0)


def air_time(foot: int) -> Metric:
    return Metric(
        f"share of the time for which foot {FEET[foot]} is in the air, while the robot is told to move",
        lambda step: 1 - step.next_obs.feet_contact[foot],
        at_least=0.25,
        at_most=0.75,
        when=lambda step: jnp.linalg.norm(step.obs.command) > 0.1,
    )


def task(access: str) -> Task:
    metrics = {
        "falls": Metric("share of the episodes that end in a fall", fallen, "max", at_most=0.05),
        "power": Metric("mean mechanical power, W", lambda step: step.next_obs.power, at_most=150),
        "peak_torque": Metric(
            "largest torque, N·m", lambda step: jnp.abs(step.next_obs.torques).max(), "max", at_most=30
        ),
        "slip": Metric("mean speed at which a foot slides, m/s", lambda s: s.next_obs.feet_slip.mean(), at_most=0.15),
        **{f"air_time_{name}": air_time(i) for i, name in enumerate(FEET)},
    }
    return mujoco_task(
        menagerie("unitree_go1/scene.xml"),
        goal="Make the quadruped's `trunk_motion` follow the `command`, with a natural trot that is safe on hardware.",
        evaluator=Evaluator("mean of exp(-error² / 0.25)", tracking, "mean", ends=fallen, metrics=metrics),
        native_reward=native_reward,
        seconds=8,
        control_hz=25,
        keyframe="home",
        actions=Offsets(0.5),
        servo=(40, 1.0),
        commands={
            "command": Command("wanted `trunk_motion`", (-1, -0.5, -1), (1, 0.5, 1), seconds=4, zero=0.1),
        },
        groups={"feet": FEET},
        observed=["command", "trunk_local_velocity", "trunk_spin", "trunk_gravity", "joint_angles", "joint_velocities"],
        reward_only=["trunk_motion", "trunk_height", "feet_contact", "feet_slip", "feet_air_time", "torques", "power"],
        noise={
            "trunk_local_velocity": 0.05,
            "trunk_spin": 0.1,
            "trunk_gravity": 0.02,
            "joint_angles": 0.01,
            "joint_velocities": 0.5,
        },
        delay=(0, 0.02),
        pushes=Pushes("trunk", 30),
        randomise={
            "trunk.mass": (4.5, 6.5),
            "[FR][RL].friction": (0.5, 1.1),
            "*.gain": (0.9, 1.1),
            "*.strength": (0.9, 1.0),
            "*_joint.offset": (-0.05, 0.05),
        },
        collisions=["floor", *FEET],
        # With these, feet creep about as little as on the model's own elliptic cones, and a step takes half the time.
        options={"timestep": 0.005, "cone": "pyramidal", "impratio": 10},
    )
