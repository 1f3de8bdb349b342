"""Following the command, with no shaping."""

from typing import Any

import jax.numpy as jnp


def reward(step: Any) -> dict[str, Any]:
    return {"following": jnp.linalg.norm(step.next_obs.motion - step.obs.command) < 0.5}
