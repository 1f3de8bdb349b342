"""A satellite with a weak thruster climbs from a low circular orbit. Units make the gravitational parameter 1."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from farl_jax.tasks import Box, Feedback, Field, Functions, Task

DT, SUBSTEPS = 0.05, 3
THRUST = 0.025  # along each axis, against a gravity of 1 at the start
SURFACE, GOAL_RADIUS = 0.6, 3.0


class Satellite(NamedTuple):
    position: jax.Array
    velocity: jax.Array


def reset(key: jax.Array) -> Satellite:
    angle = jax.random.uniform(key, maxval=2 * jnp.pi)
    return Satellite(jnp.array([jnp.cos(angle), jnp.sin(angle)]), jnp.array([-jnp.sin(angle), jnp.cos(angle)]))


def step(satellite: Satellite, action: jax.Array, key: jax.Array) -> Satellite:
    position, velocity = satellite
    for _ in range(SUBSTEPS):
        velocity += DT * (THRUST * action - position / jnp.linalg.norm(position) ** 3)
        position += DT * velocity
    return Satellite(position, velocity)


def feedback(before: Satellite, action: jax.Array, after: Satellite) -> Feedback:
    radius = jnp.linalg.norm(after.position)
    arrived = radius > GOAL_RADIUS
    return Feedback(native_reward=1.0 * arrived, terminated=arrived | (radius < SURFACE), score=arrived)


def task(access: str) -> Task:
    return Task(
        goal=(
            "Take the satellite from its orbit of radius 1 to a distance of 3 from the planet's centre. The thruster "
            "is far weaker than gravity. Falling below a radius of 0.6 ends the mission."
        ),
        outcome="success rate",
        horizon=160,
        fields=(
            Field("position", range(2), "position in the orbital plane, with the planet's centre at the origin"),
            Field("velocity", range(2, 4), "velocity in the same frame"),
        ),
        actions=Box(("thrust_x", "thrust_y")),
        dynamics=Functions(reset, step),
        observe=lambda satellite: jnp.concatenate(satellite),
        feedback=feedback,
    )
