"""Running mean and variance, for scaling observations and returns."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from farl_jax.learners.experience import valid_mean

CLIP, EPSILON = 10.0, 1e-6


class Moments(NamedTuple):
    samples: jax.Array
    mean: jax.Array
    variance: jax.Array


def init_moments(shape: tuple[int, ...]) -> Moments:
    return Moments(jnp.zeros(()), jnp.zeros(shape), jnp.ones(shape))


def absorb(moments: Moments, batch: jax.Array, valid: jax.Array) -> Moments:
    """Merge in the `valid` rows of `batch`, by Chan's formula."""
    samples, mean = moments.samples + valid.sum(), valid_mean(batch.T, valid)
    share, shift = valid.sum() / jnp.maximum(samples, 1), mean - moments.mean
    spread = valid_mean((batch - mean[None]).T ** 2, valid)
    variance = (1 - share) * moments.variance + share * spread + share * (1 - share) * shift**2
    return Moments(samples, moments.mean + share * shift, variance)


def standardize(moments: Moments, x: jax.Array) -> jax.Array:
    """Scale the last axis of `x`. Before any sample, `x` is returned as it is."""
    mean, scale = jnp.broadcast_to(moments.mean, x.shape), jax.lax.rsqrt(moments.variance + EPSILON)
    scaled = jnp.clip((x - mean) * jnp.broadcast_to(scale, x.shape), -CLIP, CLIP)
    return jnp.where(moments.samples > 0, scaled, x)
