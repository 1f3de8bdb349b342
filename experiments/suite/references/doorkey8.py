"""The reference design for DoorKey 8x8: pay once for the key and once for the door, and pay most for the goal."""

from typing import Any

import jax
import jax.numpy as jnp

DOOR, KEY, GOAL, OPEN, FORWARD = 4, 5, 8, 0, 2
MEMORY = {"stage": 0}


def stage(step: Any) -> jax.Array:
    opened = (step.next_obs.ahead == DOOR) & (step.next_obs.ahead_state == OPEN)
    return jnp.maximum(step.memory["stage"], jnp.where(opened, 2, 1 * (step.next_obs.carried == KEY)))


def observe(obs: Any) -> jax.Array:
    x, y = jnp.meshgrid(jnp.arange(7) - 3, 6 - jnp.arange(7), indexing="ij")
    places = [jnp.sum((obs.objects == code) * values) for code in (KEY, DOOR, GOAL) for values in (1, x, y)]
    blocked = [obs.objects[2, 6] == 2, obs.objects[4, 6] == 2, obs.ahead == 2, obs.ahead == KEY, obs.ahead == DOOR]
    return jnp.array([*places, *blocked, obs.carried == KEY, obs.states.max(), *jax.nn.one_hot(obs.direction, 4)])


def reward(step: Any) -> dict[str, Any]:
    exits = (step.obs.ahead == GOAL) & (step.action == FORWARD)
    return {"stage": 0.5 * (stage(step) - step.memory["stage"]), "goal": 2.0 * exits}


def remember(step: Any) -> dict[str, Any]:
    return {"stage": stage(step)}
