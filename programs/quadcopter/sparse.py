"""Being at the target, with no shaping."""

from typing import Any

import jax.numpy as jnp


def reward(step: Any) -> dict[str, Any]:
    return {"there": jnp.linalg.norm(step.next_obs.craft_position - step.next_obs.target) < 0.3}
