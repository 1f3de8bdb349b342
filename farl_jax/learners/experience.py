"""What learners learn from, and the targets that are computed from it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp


class Experience(NamedTuple):
    """Steps as [time, environment]. Where an episode `ended`, `next_obs` is its true last observation.

    A relay source's steps are not `valid`, and nothing may be learned from them. They open an episode,
    so no return that starts at a valid step runs into one.
    """

    obs: jax.Array
    action: jax.Array
    reward: jax.Array
    next_obs: jax.Array
    terminated: jax.Array
    ended: jax.Array
    valid: jax.Array


class Replayed(NamedTuple):
    """Sampled n-step transitions, whose target is `reward + discount * V(next_obs)`."""

    obs: jax.Array
    action: jax.Array
    reward: jax.Array
    next_obs: jax.Array
    discount: jax.Array
    valid: jax.Array


def valid_mean(values: jax.Array, valid: jax.Array) -> jax.Array:
    """The mean along the last axis of the valid entries; 0 if there are none."""
    return jnp.sum(values, axis=-1, where=jnp.broadcast_to(valid, values.shape)) / jnp.maximum(valid.sum(), 1)


def advantages(
    steps: Experience, value: jax.Array, next_value: jax.Array, gamma: float, gae_lambda: float
) -> jax.Array:
    """Generalised advantage estimates (Schulman et al., 2016).

        delta[t] = reward[t] + gamma * (1 - terminated[t]) * next_value[t] - value[t]
        A[t] = delta[t] + gamma * lambda * (1 - ended[t]) * A[t + 1],    A[T] = 0

    So a truncated step bootstraps from its last observation, and no sum crosses an episode's end.
    """
    delta = steps.reward + gamma * jnp.where(steps.terminated, 0.0, next_value) - value

    def backward(later: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        advantage = step[0] + gamma * gae_lambda * jnp.where(step[1], 0.0, later)
        return advantage, advantage

    return jax.lax.scan(backward, jnp.zeros_like(delta[0]), (delta, steps.ended), reverse=True)[1]
