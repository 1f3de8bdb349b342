"""The design that the FARL paper selects for Door with access withheld (Table A32).

A reconstruction: the paper names the kinds of features and terms, and gives no formula or weight.
Its solver is SAC, 256 x 256, learning rate 4.0943e-4, gamma 0.981102, tau 0.009037 and warmup 10,000, for 50,000 steps.
"""

from typing import Any

import jax.numpy as jnp


def distances(obs: Any) -> Any:
    return jnp.linalg.norm(jnp.stack([obs.hand - obs.goal, obs.handle - obs.goal, obs.hand - obs.handle]), axis=1)


def observe(obs: Any) -> Any:
    # GUESS: which eight "distance, offset, magnitude and configuration features" these are.
    speed = jnp.linalg.norm(obs.hand - obs.previous_hand)
    return jnp.concatenate([obs.vector, distances(obs), obs.handle - obs.hand, jnp.stack([speed, 1 - obs.gripper])])


def reward(step: Any) -> dict[str, Any]:
    now = step.next_obs
    hand_to_goal, handle_to_goal, hand_to_handle = distances(now)
    # GUESS: every weight, and the form of the vertical and gripper terms.
    return {
        "hand_to_goal": -0.2 * hand_to_goal,
        "handle_to_goal": -2.0 * handle_to_goal,
        "hand_to_handle": -1.0 * hand_to_handle,
        "vertical_offset": -0.2 * jnp.abs(now.hand[2] - now.handle[2]),
        "gripper": -0.05 * now.gripper,
        "effort": -0.01 * jnp.mean(step.action**2),
    }
