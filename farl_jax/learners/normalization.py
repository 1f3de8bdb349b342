"""Keeps a running mean and variance, with which the engine scales observations and PPO and A2C scale rewards."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from farl_jax.learners.experience import masked_mean

# `normalize` adds EPSILON to the variance, and clips its results to [-CLIP, CLIP].
CLIP, EPSILON = 10.0, 1e-6


class RunningStatistics(NamedTuple):
    """The number of samples seen so far, with their elementwise mean and variance."""

    samples: jax.Array
    mean: jax.Array
    variance: jax.Array


def init_statistics(shape: tuple[int, ...]) -> RunningStatistics:
    return RunningStatistics(jnp.zeros(()), jnp.zeros(shape), jnp.ones(shape))


def update_statistics(statistics: RunningStatistics, batch: jax.Array, valid: jax.Array) -> RunningStatistics:
    """Return the statistics with the `valid` rows of `batch` merged in, by Chan's formula for parallel variance."""
    chex.assert_shape(batch, (len(valid), *statistics.mean.shape))
    samples, batch_mean = statistics.samples + valid.sum(), masked_mean(batch.T, valid)
    share, shift = valid.sum() / jnp.maximum(samples, 1), batch_mean - statistics.mean
    batch_variance = masked_mean((batch - batch_mean[None]).T ** 2, valid)
    variance = (1 - share) * statistics.variance + share * batch_variance + share * (1 - share) * shift**2
    return RunningStatistics(samples, statistics.mean + share * shift, variance)


def normalize(statistics: RunningStatistics, x: jax.Array) -> jax.Array:
    """Standardise and clip the features on the last axis of `x`, or leave them unscaled if there are no samples yet.

    If `x` has more features than the statistics, the extra ones are padding and are dropped.
    """
    x = x[..., : len(statistics.mean)]
    mean, scale = jnp.broadcast_to(statistics.mean, x.shape), jax.lax.rsqrt(statistics.variance + EPSILON)
    scaled = jnp.clip((x - mean) * jnp.broadcast_to(scale, x.shape), -CLIP, CLIP)
    return jnp.where(statistics.samples > 0, scaled, x)
