"""The reference design for `generator`: see the wrapped phase difference and the slip, and pay for agreement."""

from typing import Any

import jax
import jax.numpy as jnp


def observe(obs: Any) -> jax.Array:
    difference = obs.generator_phase - obs.grid_phase
    return jnp.array([jnp.sin(difference), jnp.cos(difference), obs.generator_frequency - obs.grid_frequency])


def reward(step: Any) -> dict[str, Any]:
    agreement = observe(step.next_obs)[1]
    return {"agreement": agreement, "close": jnp.exp(20 * (agreement - 1))}
