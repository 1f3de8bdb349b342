"""Success, with no shaping."""

from typing import Any

import jax.numpy as jnp


def reward(step: Any) -> dict[str, Any]:
    obs = step.next_obs
    left, right, there = (
        jnp.linalg.norm(obs.block - x) < 0.05 for x in (obs.left_gripper, obs.right_gripper, obs.target)
    )
    return {"placed": right & ~left & there & (obs.block[2] > 0.08)}
