"""The reference design for `push_puck`: get behind the puck, and move it towards the target."""

from typing import Any

import jax
import jax.numpy as jnp


def observe(obs: Any) -> jax.Array:
    to_target = obs.target - obs.puck
    return jnp.concatenate(
        [jnp.tanh(5 * (obs.puck - obs.finger)), to_target, to_target / (jnp.linalg.norm(to_target) + 1e-6)]
    )


def cost(obs: Any) -> jax.Array:
    distance = jnp.linalg.norm(obs.target - obs.puck)
    behind = obs.puck - 0.12 * (obs.target - obs.puck) / (distance + 1e-6)
    return 2 * distance + jnp.linalg.norm(obs.finger - behind)


def reward(step: Any) -> dict[str, Any]:
    placed = jnp.linalg.norm(step.next_obs.puck - step.next_obs.target) < 0.08
    return {"progress": cost(step.obs) - cost(step.next_obs), "placed": 0.5 * placed}
