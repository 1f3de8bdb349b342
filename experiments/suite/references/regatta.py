"""The reference design for `regatta`: see the next buoy from the boat, and approach it."""

from typing import Any

import jax
import jax.numpy as jnp


def offset(obs: Any, passed: jax.Array) -> jax.Array:
    return jnp.where(passed < 1, obs.first_buoy, jnp.where(passed < 2, obs.second_buoy, obs.third_buoy)) - obs.position


def observe(obs: Any) -> jax.Array:
    x, y = offset(obs, obs.buoys_passed)
    return jnp.array([x * obs.bow[0] + y * obs.bow[1], y * obs.bow[0] - x * obs.bow[1], obs.speed])


def reward(step: Any) -> dict[str, Any]:
    before, after = (jnp.linalg.norm(offset(obs, step.obs.buoys_passed)) for obs in (step.obs, step.next_obs))
    return {"approach": 0.1 * (before - after), "buoy": step.next_obs.buoys_passed - step.obs.buoys_passed}
