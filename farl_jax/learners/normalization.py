"""Keeps the running statistics by which observations and rewards are scaled."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from farl_jax.learners.experience import masked_mean

# `normalize` adds EPSILON to the variance, and clips its results to [-CLIP, CLIP].
CLIP, EPSILON = 10.0, 1e-6
# The least variance by which a reward is scaled. It only prevents 0 / 0, so that no reward is too small to learn from.
MIN_REWARD_VARIANCE = 1e-36


class RunningStatistics(NamedTuple):
    """The number of samples seen so far, with their elementwise mean and variance."""

    samples: jax.Array
    mean: jax.Array
    variance: jax.Array


def init_statistics(shape: tuple[int, ...]) -> RunningStatistics:
    return RunningStatistics(jnp.zeros(()), jnp.zeros(shape), jnp.ones(shape))


def update_statistics(statistics: RunningStatistics, batch: jax.Array, valid: jax.Array) -> RunningStatistics:
    """Return the statistics with the rows of `batch` merged in, by Chan's formula for parallel variance.

    Only the rows where `valid` is true count. It is false for the steps that a relay's source policy took.
    """
    chex.assert_shape(batch, (len(valid), *statistics.mean.shape))
    samples, batch_mean = statistics.samples + valid.sum(), masked_mean(batch.T, valid)
    share, shift = valid.sum() / jnp.maximum(samples, 1), batch_mean - statistics.mean
    batch_variance = masked_mean((batch - batch_mean[None]).T ** 2, valid)
    # This equals `1 - share`, but is exactly 0 for the first batch, so that no trace of the initial variance is left.
    old_share = jnp.where(samples > 0, statistics.samples / jnp.maximum(samples, 1), 1)
    variance = old_share * statistics.variance + share * batch_variance + share * old_share * shift**2
    return RunningStatistics(samples, statistics.mean + share * shift, variance)


def normalize(statistics: RunningStatistics, x: jax.Array) -> jax.Array:
    """Standardise and clip the features on the last axis of `x`, or leave them unscaled if there are no samples yet.

    If `x` has more features than the statistics, the extra ones are padding and are dropped.
    """
    x = x[..., : len(statistics.mean)]
    mean, scale = jnp.broadcast_to(statistics.mean, x.shape), jax.lax.rsqrt(statistics.variance + EPSILON)
    scaled = jnp.clip((x - mean) * jnp.broadcast_to(scale, x.shape), -CLIP, CLIP)
    return jnp.where(statistics.samples > 0, scaled, x)


class RewardScale(NamedTuple):
    """The size of the rewards that one off-policy lane has seen.

    Attributes:
        statistics: The running statistics of the reward per step.
        largest: The largest absolute reward.
        disabled: Whether the lane was resumed from a run of the first storage format. Its critics have learned unscaled
            rewards, so it must go on with those.
    """

    statistics: RunningStatistics
    largest: jax.Array
    disabled: jax.Array


def init_reward_scale() -> RewardScale:
    return RewardScale(init_statistics(()), jnp.zeros(()), jnp.zeros((), bool))


def update_reward_scale(scale: RewardScale, rewards: jax.Array, valid: jax.Array) -> RewardScale:
    """Return the scale with the `valid` entries of the vector `rewards` merged in."""
    largest = jnp.maximum(scale.largest, jnp.max(jnp.abs(rewards) * valid))
    return RewardScale(update_statistics(scale.statistics, rewards, valid), largest, scale.disabled)


def reward_multiplier(scale: RewardScale) -> jax.Array:
    """Return the factor that gives the rewards a root mean square of 1, or less if a reward would then exceed CLIP.

    The second case is that of sparse rewards. No mean is subtracted, since that would change whether it is worth ending
    an episode.
    """
    mean_square = scale.statistics.variance + scale.statistics.mean**2
    square = jnp.maximum(jnp.maximum(mean_square, (scale.largest / CLIP) ** 2), MIN_REWARD_VARIANCE)
    return jnp.where(scale.disabled, 1, jax.lax.rsqrt(square))
