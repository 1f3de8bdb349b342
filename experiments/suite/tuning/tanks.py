"""Four water tanks in a row leak into their neighbours, and each has a pump. All four levels must be on target."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from farl_jax.tasks import Box, Feedback, Field, Functions, Task

TANKS = 4
TOLERANCE = 0.03  # m
PUMP, DRAIN, PIPE = 0.06, 0.03, 0.02  # metres of level per step


class Plant(NamedTuple):
    levels: jax.Array
    setpoints: jax.Array


def reset(key: jax.Array) -> Plant:
    levels, setpoints = jax.random.uniform(key, (2, TANKS))
    return Plant(0.3 * levels, 0.4 + 0.9 * setpoints)


def step(plant: Plant, action: jax.Array, key: jax.Array) -> Plant:
    flow = PIPE * jnp.diff(plant.levels)
    exchange = jnp.pad(flow, (0, 1)) - jnp.pad(flow, (1, 0))
    change = PUMP * action - DRAIN * jnp.sqrt(plant.levels) + exchange + 0.002 * jax.random.normal(key, (TANKS,))
    return plant._replace(levels=jnp.clip(plant.levels + change, 0.0, 2.0))


def feedback(before: Plant, action: jax.Array, after: Plant) -> Feedback:
    on_target = jnp.all(jnp.abs(after.levels - after.setpoints) < TOLERANCE)
    return Feedback(native_reward=1.0 * on_target, terminated=False, score=on_target)


def task(access: str) -> Task:
    return Task(
        goal="Fill the four tanks to their setpoints, and hold every level within 3 cm of its setpoint.",
        outcome="number of steps at which all four levels are within tolerance",
        horizon=150,
        fields=(
            Field("levels", range(TANKS), "water level of each tank, m"),
            Field("setpoints", range(TANKS, 2 * TANKS), "the level wanted in each tank, m"),
        ),
        actions=Box(tuple(f"pump_{i + 1}" for i in range(TANKS)), low=0.0, high=1.0),
        dynamics=Functions(reset, step),
        observe=lambda plant: jnp.concatenate(plant),
        feedback=feedback,
    )
