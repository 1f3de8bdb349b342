"""Ant-v4's own reward, term by term.

With access=available it is exact. With access=withheld the torso's velocity at the end of the step
stands in for its mean over the step. `reward=native` is exact under either setting.
"""

from typing import Any

import jax.numpy as jnp


def reward(step: Any) -> dict[str, Any]:
    return {
        "forward": step.info["x_velocity"] if hasattr(step, "info") else step.next_obs.velocity[0],
        "survive": 1.0,
        "control": -0.5 * jnp.sum(step.action**2),
    }
