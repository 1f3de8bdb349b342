"""What learners learn from, and the targets that are computed from it."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from farl_jax.tasks.interface import Actions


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


class ReplayBatch(NamedTuple):
    """Sampled n-step transitions, whose target is `reward + discount * V(next_obs)`."""

    obs: jax.Array
    action: jax.Array
    reward: jax.Array
    next_obs: jax.Array
    discount: jax.Array
    valid: jax.Array


def zero_experience(space: Actions, width: int, shape: tuple[int, ...]) -> Experience:
    """Zeros with leading axes `shape`, for observations of `width` features."""
    zero = space.zero()
    return Experience(
        obs=jnp.zeros((*shape, width)),
        action=jnp.zeros((*shape, *zero.shape), zero.dtype),
        reward=jnp.zeros(shape),
        next_obs=jnp.zeros((*shape, width)),
        terminated=jnp.zeros(shape, bool),
        ended=jnp.zeros(shape, bool),
        valid=jnp.zeros(shape, bool),
    )


def zero_batches(space: Actions, width: int, shape: tuple[int, ...]) -> ReplayBatch:
    """Return replay batches of zeros with leading axes `shape`, for observations of `width` features."""
    zeros = zero_experience(space, width, shape)
    return ReplayBatch(zeros.obs, zeros.action, zeros.reward, zeros.next_obs, zeros.reward, zeros.valid)


def masked_mean(values: jax.Array, valid: jax.Array) -> jax.Array:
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
    chex.assert_equal_shape([steps.reward, steps.terminated, steps.ended, value, next_value])
    delta = steps.reward + gamma * jnp.where(steps.terminated, 0.0, next_value) - value

    def backward(later: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        advantage = step[0] + gamma * gae_lambda * jnp.where(step[1], 0.0, later)
        return advantage, advantage

    return jax.lax.scan(backward, jnp.zeros_like(delta[0]), (delta, steps.ended), reverse=True)[1]
