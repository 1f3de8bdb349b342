"""Success, with no shaping."""

from typing import Any

import jax.numpy as jnp


def reward(step: Any) -> dict[str, Any]:
    return {"placed": jnp.linalg.norm(step.next_obs.handle - step.next_obs.target) < 0.03}
