"""A helicopter carries water from a lake to a growing fire. Every step costs the area that is burning."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from farl_jax.tasks import Box, Feedback, Field, Functions, Task

SPEED = 0.08  # km per step along each axis
RADIUS = 0.12  # km within which the bucket fills or empties
GROWTH, QUENCH, LARGEST = 0.005, 0.7, 2.0  # hectares


class State(NamedTuple):
    helicopter: jax.Array
    lake: jax.Array
    fire: jax.Array
    burning: jax.Array
    loaded: jax.Array


def reset(key: jax.Array) -> State:
    start_key, angle_key = jax.random.split(key)
    angle = jax.random.uniform(angle_key, maxval=2 * jnp.pi)
    lake = 0.6 * jnp.array([jnp.cos(angle), jnp.sin(angle)])
    helicopter = jax.random.uniform(start_key, (2,), minval=-0.3, maxval=0.3)
    return State(helicopter, lake, -lake, jnp.float32(1), jnp.array(False))


def step(state: State, action: jax.Array, key: jax.Array) -> State:
    helicopter = jnp.clip(state.helicopter + SPEED * action, -1.0, 1.0)
    fills = jnp.linalg.norm(helicopter - state.lake) < RADIUS
    drops = state.loaded & (jnp.linalg.norm(helicopter - state.fire) < RADIUS)
    burning = jnp.clip(state.burning + GROWTH - QUENCH * drops, 0.0, LARGEST)
    return state._replace(helicopter=helicopter, burning=burning, loaded=(state.loaded | fills) & ~drops)


def observe(state: State) -> jax.Array:
    return jnp.concatenate([state.helicopter, state.lake, state.fire, jnp.array([state.burning, state.loaded])])


def feedback(before: State, action: jax.Array, after: State) -> Feedback:
    return Feedback(native_reward=-after.burning, terminated=after.burning <= 0, score=-after.burning)


def task(access: str) -> Task:
    return Task(
        goal=(
            "Put out the fire as soon as possible. The bucket fills within 0.12 km of the lake and empties within "
            "0.12 km of the fire. One load is not enough."
        ),
        outcome="minus the burning area, summed over the steps",
        horizon=150,
        fields=(
            Field("helicopter", range(0, 2), "the helicopter's position, km"),
            Field("lake", range(2, 4), "the lake's position, km"),
            Field("fire", range(4, 6), "the fire's position, km"),
            Field("burning_area", 6, "hectares on fire; the episode ends at 0"),
            Field("bucket", 7, "what the bucket holds", categories={"empty": 0, "full": 1}),
        ),
        actions=Box(("east", "north")),
        dynamics=Functions(reset, step),
        observe=observe,
        feedback=feedback,
        score_after_end=0.0,
    )
