"""The reference design for `tanks`: see each level's error on a fine scale, and pay for making it small."""

from typing import Any

import jax
import jax.numpy as jnp


def observe(obs: Any) -> jax.Array:
    return jnp.concatenate([jnp.tanh(10 * (obs.setpoints - obs.levels)), obs.setpoints])


def reward(step: Any) -> dict[str, Any]:
    error = jnp.abs(step.next_obs.setpoints - step.next_obs.levels)
    return {"error": -error.mean(), "close": jnp.exp(-error / 0.05).mean()}
