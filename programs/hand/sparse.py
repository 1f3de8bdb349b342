"""The reference environment's sparse reward."""

from typing import Any

import jax.numpy as jnp


def reward(step: Any) -> dict[str, Any]:
    return {"placed": jnp.where(jnp.linalg.norm(step.next_obs.ball_from_target) < 0.1, 10.0, -0.1)}
