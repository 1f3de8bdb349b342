"""A rover drives to a nearby sample site. It reports map coordinates, on a map that is 2 km wide."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from farl_jax.tasks import Discrete, Feedback, Field, Functions, Task

MAP = 2000.0  # m
STRIDE, TURN = 0.8, 20.0  # m and degrees per step
FORWARD, LEFT, RIGHT = range(3)


class Rover(NamedTuple):
    easting: jax.Array
    northing: jax.Array
    compass: jax.Array
    site_easting: jax.Array
    site_northing: jax.Array


def reset(key: jax.Array) -> Rover:
    east, north, compass, bearing, distance = jax.random.uniform(key, (5,))
    east, north, bearing, distance = MAP * east, MAP * north, 2 * jnp.pi * bearing, 8 + 8 * distance
    return Rover(east, north, 360 * compass, east + distance * jnp.sin(bearing), north + distance * jnp.cos(bearing))


def step(rover: Rover, action: jax.Array, key: jax.Array) -> Rover:
    turn = TURN * (1.0 * (action == RIGHT) - (action == LEFT)) + 2.0 * jax.random.normal(key)
    stride, heading = STRIDE * (action == FORWARD), jnp.deg2rad(rover.compass)
    return rover._replace(
        easting=rover.easting + stride * jnp.sin(heading),
        northing=rover.northing + stride * jnp.cos(heading),
        compass=(rover.compass + turn) % 360,
    )


def feedback(before: Rover, action: jax.Array, after: Rover) -> Feedback:
    distance = jnp.hypot(after.site_easting - after.easting, after.site_northing - after.northing)
    arrived = distance < 1.5
    return Feedback(
        1.0 * arrived, terminated=arrived, score=arrived, milestones={"near": distance < 5, "arrived": arrived}
    )


def task(access: str) -> Task:
    return Task(
        goal="Drive to within 1.5 m of the sample site, which is 8 to 16 m away at the start.",
        outcome="success rate",
        horizon=80,
        fields=(
            Field("easting", 0, "the rover's map coordinate to the east, m"),
            Field("northing", 1, "the rover's map coordinate to the north, m"),
            Field("compass", 2, "the rover's heading in degrees, clockwise from north"),
            Field("site_easting", 3, "the site's map coordinate to the east, m"),
            Field("site_northing", 4, "the site's map coordinate to the north, m"),
        ),
        actions=Discrete(("forward", "turn_left", "turn_right")),
        dynamics=Functions(reset, step),
        observe=lambda rover: jnp.array(rover),
        feedback=feedback,
        milestones={"near": "came within 5 m of the site", "arrived": "reached the site"},
    )
