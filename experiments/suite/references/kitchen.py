"""The reference design for `kitchen`: walk to the next station, and use it."""

from typing import Any

import jax
import jax.numpy as jnp

STATIONS = ((0, 0), (5, 4), (0, 5), (5, 0), (5, 0))


def offset(obs: Any, holding: jax.Array) -> jax.Array:
    return jnp.array(STATIONS)[holding] - jnp.array([obs.x, obs.y])


def observe(obs: Any) -> jax.Array:
    return offset(obs, obs.holding)


def reward(step: Any) -> dict[str, Any]:
    before, after = (jnp.abs(offset(obs, step.obs.holding)).sum() for obs in (step.obs, step.next_obs))
    return {"approach": 0.1 * (before - after), "stage": step.next_obs.holding - step.obs.holding}
