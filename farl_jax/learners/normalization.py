"""Running mean and variance, for scaling observations and returns."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from farl_jax.learners.experience import masked_mean

CLIP, EPSILON = 10.0, 1e-6


class RunningStatistics(NamedTuple):
    samples: jax.Array
    mean: jax.Array
    variance: jax.Array


def init_statistics(shape: tuple[int, ...]) -> RunningStatistics:
    return RunningStatistics(jnp.zeros(()), jnp.zeros(shape), jnp.ones(shape))


def update_statistics(statistics: RunningStatistics, batch: jax.Array, valid: jax.Array) -> RunningStatistics:
    """Merge in the `valid` rows of `batch`, by Chan's formula."""
    chex.assert_shape(batch, (len(valid), *statistics.mean.shape))
    samples, mean = statistics.samples + valid.sum(), masked_mean(batch.T, valid)
    share, shift = valid.sum() / jnp.maximum(samples, 1), mean - statistics.mean
    spread = masked_mean((batch - mean[None]).T ** 2, valid)
    variance = (1 - share) * statistics.variance + share * spread + share * (1 - share) * shift**2
    return RunningStatistics(samples, statistics.mean + share * shift, variance)


def normalize(statistics: RunningStatistics, x: jax.Array) -> jax.Array:
    """Standardise the last axis of `x`. Before any sample, its values are returned as they are.

    Features beyond those that the statistics have are padding, and are dropped.
    """
    x = x[..., : len(statistics.mean)]
    mean, scale = jnp.broadcast_to(statistics.mean, x.shape), jax.lax.rsqrt(statistics.variance + EPSILON)
    scaled = jnp.clip((x - mean) * jnp.broadcast_to(scale, x.shape), -CLIP, CLIP)
    return jnp.where(statistics.samples > 0, scaled, x)
