"""The reference design for `orbit`: gain orbital energy."""

from typing import Any

import jax
import jax.numpy as jnp


def energy(obs: Any) -> jax.Array:
    return 0.5 * jnp.sum(obs.velocity**2) - 1 / jnp.linalg.norm(obs.position)


def reward(step: Any) -> dict[str, Any]:
    arrived = jnp.linalg.norm(step.next_obs.position) > 3
    return {"energy": 10 * (energy(step.next_obs) - energy(step.obs)), "arrived": 1.0 * arrived}
