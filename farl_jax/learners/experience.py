"""The data that the engine passes to a learner's `update`, and the advantage estimates that are computed from it."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from farl_jax.tasks.interface import Actions


class Experience(NamedTuple):
    """A rollout of one lane. Every array has the leading axes [time, environment].

    Attributes:
        obs: The features before each step, with shape [time, environment, features].
        action: The actions as the learner chose them. Continuous ones have a last axis of length `actions.size`.
        reward: The weighted sum of the reward program's terms, plus any novelty bonus.
        next_obs: The features after each step. Where an episode ended, they are those of its true last observation.
        terminated: Whether the step reached a terminal state, from which no value may be bootstrapped.
        ended: Whether the episode ended with this step, by termination or by truncation.
        valid: Whether the step may be learned from. It is false for the steps that a relay's source policy took. Those
            come at the start of an episode, so a return that starts at a valid step never includes one.
    """

    obs: jax.Array
    action: jax.Array
    reward: jax.Array
    next_obs: jax.Array
    terminated: jax.Array
    ended: jax.Array
    valid: jax.Array


class ReplayBatch(NamedTuple):
    """Sampled n-step transitions from a replay buffer, whose value target is `reward + discount * V(next_obs)`.

    In `Learner.update`, every array has the leading axes [updates, batch_size]. A transition spans fewer than `n_step`
    steps if it reaches the end of its episode or the newest step in the buffer.

    Attributes:
        obs: The features before the first step, with a last axis of length `features`.
        action: The action of the first step. Continuous ones have a last axis of length `actions.size`.
        reward: The discounted sum of the steps' rewards.
        next_obs: The features after the last step.
        discount: `gamma` to the power of the number of steps, or 0 if the last step reached a terminal state.
        valid: Whether the transition may be learned from, as in `Experience`.
    """

    obs: jax.Array
    action: jax.Array
    reward: jax.Array
    next_obs: jax.Array
    discount: jax.Array
    valid: jax.Array


class SplitFeatures(NamedTuple):
    """The separate inputs of an actor and a critic, each of shape [..., features].

    They take the place of every `obs` and `next_obs` that a learner's `init` and `update` get, if the learner
    `takes_critic_features` and a design has an `observe_critic`.
    """

    actor: jax.Array
    critic: jax.Array


def for_actor(obs: Any) -> jax.Array:
    """Return the actor's input from plain features or from `SplitFeatures`."""
    return obs.actor if isinstance(obs, SplitFeatures) else obs


def for_critic(obs: Any) -> jax.Array:
    """Return the critic's input from plain features or from `SplitFeatures`."""
    return obs.critic if isinstance(obs, SplitFeatures) else obs


def zero_experience(space: Actions, width: int, shape: tuple[int, ...]) -> Experience:
    """Return an `Experience` of zeros with leading axes `shape`, for observations of `width` features."""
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
    """Return the mean of the valid entries along the last axis, or 0 if there are none. `valid` is a vector."""
    return jnp.sum(values, axis=-1, where=jnp.broadcast_to(valid, values.shape)) / jnp.maximum(valid.sum(), 1)


def advantages(
    steps: Experience, value: jax.Array, next_value: jax.Array, gamma: float, gae_lambda: float
) -> jax.Array:
    """Return generalised advantage estimates (Schulman et al., 2016). All arrays have shape [time, environment].

        delta[t] = reward[t] + gamma * (1 - terminated[t]) * next_value[t] - value[t]
        A[t] = delta[t] + gamma * lambda * (1 - ended[t]) * A[t + 1],    A[T] = 0

    So a truncated step bootstraps from its last observation, and no sum crosses an episode's end.
    """
    chex.assert_equal_shape([steps.reward, steps.terminated, steps.ended, value, next_value])
    delta = steps.reward + gamma * jnp.where(steps.terminated, 0.0, next_value) - value

    def backward(next_advantage: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        advantage = step[0] + gamma * gae_lambda * jnp.where(step[1], 0.0, next_advantage)
        return advantage, advantage

    return jax.lax.scan(backward, jnp.zeros_like(delta[0]), (delta, steps.ended), reverse=True)[1]
