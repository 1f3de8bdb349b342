"""The reference design for `birotor`: a positive reward that grows towards the marker, so that crashing never pays."""

from typing import Any

import jax
import jax.numpy as jnp


def observe(obs: Any) -> jax.Array:
    return jnp.array([obs.marker_x - obs.x, obs.marker_z - obs.z, obs.roll, obs.vx, obs.vz, obs.roll_rate])


def reward(step: Any) -> dict[str, Any]:
    distance = jnp.linalg.norm(observe(step.next_obs)[:2])
    return {"near": jnp.exp(-distance / 2), "close": jnp.exp(-distance / 0.4)}
