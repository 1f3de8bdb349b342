"""Reaching a target, with no shaping."""

from typing import Any

import jax.numpy as jnp
from jax.scipy.spatial.transform import Rotation


def reward(step: Any) -> dict[str, Any]:
    # A target that is reached is replaced at once, so it is read from the observation before.
    before, after = (Rotation.from_quat(jnp.roll(obs.cube_orientation, -1)) for obs in (step.obs, step.next_obs))
    return {"reached": (Rotation.from_rotvec(step.obs.turn) * before * after.inv()).magnitude() < 0.1}
