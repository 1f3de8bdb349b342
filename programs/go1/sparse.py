"""The evaluator's score, with no shaping."""

from typing import Any

import jax.numpy as jnp


def reward(step: Any) -> dict[str, Any]:
    return {"tracking": jnp.exp(-jnp.sum((step.next_obs.trunk_motion - step.obs.command) ** 2) / 0.25)}
