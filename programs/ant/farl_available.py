"""The reward that the FARL paper selects for Ant with access available (F.1). Needs access=available.

The paper prints the whole formula, so nothing is guessed. Its solver is SAC, 256 x 256 x 128, learning
rate 3e-4, gamma 0.990520, tau 0.005448 and warmup 20,000, on the raw observation.
"""

from typing import Any

import jax.numpy as jnp


def reward(step: Any) -> dict[str, Any]:
    speed, cost = step.info["x_velocity"], -step.info["reward_ctrl"]
    band = jnp.where((speed > 1.0) & (cost < 0.9), 1.0, 0.5 * ((speed > 0.6) & (cost < 0.7)))
    return {"band": 0.8 * band, "forward": 0.2 * speed, "control": -0.15 * cost}
