"""The reference design for `cul_de_sac`: see and follow the shortest path round the wall."""

from typing import Any

import jax
import jax.numpy as jnp


def path_length(robot: jax.Array, charger: jax.Array) -> jax.Array:
    x, y = jnp.abs(robot[0]), robot[1]
    round_the_back = 3.5 + jnp.hypot(2.3, 1.2)
    inside = jnp.hypot(x - 2.0, y + 2.2) + 0.3 + round_the_back
    below = 2.3 - x + jnp.abs(y + 2.2) + round_the_back
    beside = jnp.hypot(x - 2.3, y - 1.3) + jnp.hypot(2.3, 1.2)
    direct = jnp.linalg.norm(robot - charger)
    return jnp.select([y >= 1.3, x >= 2.3, x >= 2.0], [direct, beside, below], inside)


def observe(obs: Any) -> jax.Array:
    return -jax.grad(path_length)(obs.robot, obs.charger)


def reward(step: Any) -> dict[str, Any]:
    arrived = jnp.linalg.norm(step.next_obs.robot - step.next_obs.charger) < 0.5
    before, after = (path_length(obs.robot, obs.charger) for obs in (step.obs, step.next_obs))
    return {"progress": before - after, "arrived": 5.0 * arrived}
