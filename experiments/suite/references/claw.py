"""The reference design for `claw`: reach, grip, carry and release, as one potential."""

from typing import Any

import jax
import jax.numpy as jnp


def observe(obs: Any) -> jax.Array:
    offsets = jnp.array(
        [obs.block_x - obs.claw_x, obs.block_z - obs.claw_z, obs.shelf_x - obs.block_x, 0.45 - obs.block_z]
    )
    return jnp.concatenate([jnp.tanh(8 * offsets), jnp.array([obs.jaws, obs.holding])])


def shelved(obs: Any) -> jax.Array:
    return (jnp.abs(obs.block_x - obs.shelf_x) < 0.08) & (obs.block_z > 0.39) & (obs.holding == 0)


def potential(obs: Any) -> jax.Array:
    reach = jnp.abs(obs.block_x - obs.claw_x) + jnp.abs(obs.block_z - obs.claw_z)
    carry = jnp.abs(obs.shelf_x - obs.block_x) + jnp.abs(0.45 - obs.block_z)
    return jnp.where(shelved(obs), 0.7, 0.5 * obs.holding - reach - carry)


def reward(step: Any) -> dict[str, Any]:
    return {"progress": potential(step.next_obs) - potential(step.obs), "shelved": 0.03 * shelved(step.next_obs)}
