"""Success, with no shaping."""

from typing import Any

import jax.numpy as jnp


def reward(step: Any) -> dict[str, Any]:
    return {"open": jnp.abs(step.next_obs.handle[0] - step.next_obs.goal[0]) <= 0.08}
