"""A planar drone with two rotors flies to a marker and hovers there. Leaving the hall ends the flight."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from farl_jax.tasks import Box, Feedback, Field, Functions, Task

DT, GRAVITY = 0.05, 9.81
ROLL_GAIN, ROLL_DAMPING, DRAG = 12.0, 3.0, 0.4
HALF_WIDTH, CEILING = 4.0, 6.0


class Drone(NamedTuple):
    x: jax.Array
    z: jax.Array
    roll: jax.Array
    vx: jax.Array
    vz: jax.Array
    roll_rate: jax.Array
    marker_x: jax.Array
    marker_z: jax.Array


def reset(key: jax.Array) -> Drone:
    side, reach, height, roll = jax.random.uniform(key, (4,), minval=-1.0, maxval=1.0)
    side, still = jnp.where(side < 0, -1.0, 1.0), jnp.float32(0)
    return Drone(-1.5 * side, still + 1.5, 0.2 * roll, still, still, still, side * (1.5 + 0.7 * reach), 3.5 + height)


def step(drone: Drone, action: jax.Array, key: jax.Array) -> Drone:
    left, right = action
    lift = GRAVITY * (1 + 0.3 * (left + right))
    vx = drone.vx + DT * (lift * jnp.sin(drone.roll) - DRAG * drone.vx)
    vz = drone.vz + DT * (lift * jnp.cos(drone.roll) - GRAVITY - DRAG * drone.vz)
    rate = drone.roll_rate + DT * (ROLL_GAIN * (left - right) / 2 - ROLL_DAMPING * drone.roll_rate)
    return drone._replace(
        x=drone.x + DT * vx, z=drone.z + DT * vz, roll=drone.roll + DT * rate, vx=vx, vz=vz, roll_rate=rate
    )


def feedback(before: Drone, action: jax.Array, after: Drone) -> Feedback:
    distance = jnp.hypot(after.x - after.marker_x, after.z - after.marker_z)
    crashed = (jnp.abs(after.x) > HALF_WIDTH) | (after.z < 0) | (after.z > CEILING)
    hovering = (distance < 0.3) & (jnp.hypot(after.vx, after.vz) < 0.5)
    return Feedback(
        native_reward=1.0 * hovering,
        terminated=crashed,
        score=hovering,
        milestones={"near": distance < 1.0, "hover": hovering},
    )


def task(access: str) -> Task:
    return Task(
        goal="Fly to the marker quickly and hover there. Touching the floor, a wall or the ceiling ends the flight.",
        outcome="share of the time spent within 0.3 m of the marker at under 0.5 m/s",
        horizon=160,
        fields=(
            Field("x", 0, "horizontal position, m; the walls are at -4 and 4"),
            Field("z", 1, "height, m; the ceiling is at 6"),
            Field("roll", 2, "tilt from upright, rad; positive tilts the thrust towards +x"),
            Field("vx", 3, "horizontal velocity, m/s"),
            Field("vz", 4, "vertical velocity, m/s"),
            Field("roll_rate", 5, "angular velocity, rad/s"),
            Field("marker_x", 6, "the marker's horizontal position, m"),
            Field("marker_z", 7, "the marker's height, m"),
        ),
        actions=Box(("left_rotor", "right_rotor")),
        dynamics=Functions(reset, step),
        observe=lambda drone: jnp.array(drone),
        feedback=feedback,
        milestones={"near": "came within 1 m of the marker", "hover": "hovered at the marker"},
        total="mean",
    )
