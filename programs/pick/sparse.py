"""Success, with no shaping."""

from typing import Any

import jax.numpy as jnp


def reward(step: Any) -> dict[str, Any]:
    return {"at_target": jnp.linalg.norm(step.next_obs.box_position - step.next_obs.mocap_target_position) < 0.05}
