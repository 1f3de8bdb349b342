"""A round fingertip pushes a puck across a table to a target. The puck moves only while it is pushed."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from farl_jax.tasks import Box, Feedback, Field, Functions, Task

CONTACT = 0.12  # m between the centres when the two touch
STRIDE = 0.03  # m per step along each axis
TABLE = 1.0  # half of the table's width, m


class State(NamedTuple):
    finger: jax.Array
    puck: jax.Array
    target: jax.Array


def on_circle(angle: jax.Array) -> jax.Array:
    return jnp.array([jnp.cos(angle), jnp.sin(angle)])


def reset(key: jax.Array) -> State:
    puck_key, angle_key = jax.random.split(key)
    puck = jax.random.uniform(puck_key, (2,), minval=-0.25, maxval=0.25)
    finger_angle, target_angle = jax.random.uniform(angle_key, (2,), maxval=2 * jnp.pi)
    return State(puck + 0.35 * on_circle(finger_angle), puck, puck + 0.5 * on_circle(target_angle))


def step(state: State, action: jax.Array, key: jax.Array) -> State:
    finger = jnp.clip(state.finger + STRIDE * action, -TABLE, TABLE)
    gap = state.puck - finger
    distance = jnp.linalg.norm(gap) + 1e-6
    return state._replace(finger=finger, puck=state.puck + gap / distance * jnp.maximum(CONTACT - distance, 0))


def feedback(before: State, action: jax.Array, after: State) -> Feedback:
    placed = jnp.linalg.norm(after.puck - after.target) < 0.08
    return Feedback(native_reward=1.0 * placed, terminated=placed, score=placed)


def task(access: str) -> Task:
    return Task(
        goal="Push the puck with the fingertip until it is within 8 cm of the target.",
        outcome="success rate",
        horizon=120,
        fields=(
            Field("finger", range(0, 2), "position of the fingertip on the table, m"),
            Field("puck", range(2, 4), "position of the puck, m; the fingertip touches it at a distance of 0.12"),
            Field("target", range(4, 6), "where the puck should go, m"),
        ),
        actions=Box(("move_x", "move_y")),
        dynamics=Functions(reset, step),
        observe=lambda state: jnp.concatenate(state),
        feedback=feedback,
    )
