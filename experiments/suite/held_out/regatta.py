"""A motor boat with a rudder passes three buoys in order. The course changes with every episode."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.tasks import Box, Feedback, Field, Functions, Task

DT = 0.5  # s
TOP_SPEED = 3.0  # m/s
TURN_RATE = 0.8  # rad/s
PASSING_DISTANCE = 2.0  # m
COURSE = np.array([[14.0, 0.0], [4.0, 16.0], [-12.0, 4.0]])


class Boat(NamedTuple):
    position: jax.Array
    heading: jax.Array
    speed: jax.Array
    buoys: jax.Array
    passed: jax.Array


def reset(key: jax.Array) -> Boat:
    heading_key, course_key = jax.random.split(key)
    return Boat(
        position=jnp.zeros(2),
        heading=jax.random.uniform(heading_key, minval=-jnp.pi, maxval=jnp.pi),
        speed=jnp.float32(0),
        buoys=COURSE + jax.random.uniform(course_key, (3, 2), minval=-4, maxval=4),
        passed=jnp.int32(0),
    )


def bow(boat: Boat) -> jax.Array:
    return jnp.array([jnp.cos(boat.heading), jnp.sin(boat.heading)])


def step(boat: Boat, action: jax.Array, key: jax.Array) -> Boat:
    throttle, rudder = action
    boat = boat._replace(
        heading=boat.heading + DT * TURN_RATE * rudder, speed=boat.speed + 0.3 * (TOP_SPEED * throttle - boat.speed)
    )
    position = boat.position + DT * boat.speed * bow(boat)
    near = jnp.linalg.norm(boat.buoys[jnp.minimum(boat.passed, 2)] - position) < PASSING_DISTANCE
    return boat._replace(position=position, passed=boat.passed + near)


def observe(boat: Boat) -> jax.Array:
    return jnp.concatenate([boat.position, bow(boat), boat.speed[None], boat.buoys.ravel(), boat.passed[None] * 1.0])


def feedback(before: Boat, action: jax.Array, after: Boat) -> Feedback:
    finished = after.passed == 3
    reached = {"first": after.passed >= 1, "second": after.passed >= 2, "third": finished}
    return Feedback(native_reward=1.0 * finished, terminated=finished, score=finished, milestones=reached)


def task(access: str) -> Task:
    return Task(
        goal="Steer the boat to within 2 m of each of the three buoys, in order.",
        outcome="share of races finished",
        horizon=120,
        fields=(
            Field("position", range(2), "the boat's position (east, north), m"),
            Field("bow", range(2, 4), "unit vector along which the boat points"),
            Field("speed", 4, "forward speed, m/s"),
            Field("first_buoy", range(5, 7), "position of the first buoy, m"),
            Field("second_buoy", range(7, 9), "position of the second buoy, m"),
            Field("third_buoy", range(9, 11), "position of the third buoy, m"),
            Field("buoys_passed", 11, "the number of buoys passed so far"),
        ),
        actions=Box(("throttle", "rudder"), low=(0.0, -1.0), high=(1.0, 1.0)),
        dynamics=Functions(reset, step),
        observe=observe,
        feedback=feedback,
        milestones={"first": "passed the first buoy", "second": "passed the second", "third": "passed the third"},
    )
