"""The reward that the FARL paper selects for DoorKey with access withheld (F.2), from its description.

Its solver is A2C, 128 x 128 ReLU, on the raw observation (Table A18). The agent's own cell shows what it
carries, so picking the key up leaves the key count unchanged; that follows from the paper's formula.
"""

from typing import Any

import jax.numpy as jnp

KEY, DOOR, GOAL = 0.5, 0.4, 0.8
FORWARD, PICKUP, TOGGLE = 2, 3, 5


def count(obs: Any, code: float) -> Any:
    return jnp.sum(jnp.clip(1 - 10 * jnp.abs(obs[0:147:3] - code), 0, 1))


def reward(step: Any) -> dict[str, Any]:
    keys = count(step.obs, KEY)
    keys_gone = keys - count(step.next_obs, KEY)
    door_change = jnp.abs(count(step.next_obs, DOOR) - count(step.obs, DOOR))
    goal_gain = count(step.next_obs, GOAL) - count(step.obs, GOAL)
    took_key = (step.action == PICKUP) & (keys_gone > 0.6) & (keys > 0.8)
    found_goal = (step.action == FORWARD) & (goal_gain > 0.6)
    return {
        # GUESS: the "otherwise" branches are tied to their actions too (Table A30). Else turning would farm them.
        "key": jnp.where(took_key, 2.0, 0.05 * (step.action == PICKUP) * keys_gone),
        "goal": jnp.where(found_goal, 0.8, 0.04 * (step.action == FORWARD) * jnp.maximum(goal_gain, 0)),
        "door": 0.15 * (step.action == TOGGLE) * door_change,
        "time": -0.0015,
    }
