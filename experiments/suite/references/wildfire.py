"""The reference design for `wildfire`: fly to the lake when empty, and to the fire when full."""

from typing import Any

import jax
import jax.numpy as jnp


def offset(obs: Any, bucket: jax.Array) -> jax.Array:
    return jnp.where(bucket == 1, obs.fire, obs.lake) - obs.helicopter


def observe(obs: Any) -> jax.Array:
    return offset(obs, obs.bucket)


def reward(step: Any) -> dict[str, Any]:
    before, after = (jnp.linalg.norm(offset(obs, step.obs.bucket)) for obs in (step.obs, step.next_obs))
    return {"approach": before - after, "bucket": 1.0 * (step.obs.bucket != step.next_obs.bucket)}
