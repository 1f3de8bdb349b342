"""The design that the FARL paper selects for Ant with access withheld (Tables A16 and A31).

A reconstruction: the paper prints the three incentives, and only describes the rest.
Its solver is SAC, 256 x 256, learning rate 2.5981e-4, gamma 0.991472, tau 0.007961, initial alpha 0.2,
warmup 10,000, batch 256 and one update a step.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

# GUESS: the paper appends 30 pairwise differences, and does not say which. Here: every pair of joint
# angles, and the forward velocity less each other component.
PAIRS = np.array([(i, j) for i in range(5, 13) for j in range(i + 1, 13)] + [(13, 14), (13, 15)])


def observe(obs: Any) -> Any:
    return jnp.concatenate([obs.vector, obs[PAIRS[:, 0]] - obs[PAIRS[:, 1]]])


def reward(step: Any) -> dict[str, Any]:
    now, action = step.next_obs, step.action
    return {
        "forward": 0.8 * now.velocity[0],
        "action_variance": 0.12 * jnp.var(action),
        "action_contrast": 0.08 * jnp.abs(action[:4].mean() - action[4:].mean()),
        # GUESS: "coordinate-norm penalties"; both the coordinates and the weights are ours.
        "drift": -0.05 * jnp.linalg.norm(now.velocity[1:]),
        "spin": -0.02 * jnp.linalg.norm(now.angular_velocity),
    }
