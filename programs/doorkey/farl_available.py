"""The design that the FARL paper selects for DoorKey with access available (I.2). Needs access=available.

Its solver is PPO, whose settings the paper does not retain.
"""

from typing import Any

import jax
import jax.numpy as jnp

DOOR, KEY, GOAL = 4, 5, 8

MEMORY = {"had_key": False, "opened": False, "holding": False}


def observe(obs: Any) -> Any:
    # GUESS: the paper gives only the length, 115. Here: the agent's cell and heading as one-hot codes, and
    # whether the key, the door and the goal lie in its column.
    x, y = jnp.round(obs.position).astype(int)
    column = obs.objects[x]
    in_column = jnp.array([jnp.any(column == code) for code in (KEY, DOOR, GOAL)])
    return jnp.concatenate([obs.vector, jax.nn.one_hot(5 * x + y, 25), jax.nn.one_hot(obs.direction, 4), in_column])


def reward(step: Any) -> dict[str, Any]:
    info, memory = step.info, step.memory
    return {
        "key": 3.0 * (info["has_key"] & ~memory["had_key"]),
        "door": 6.0 * (info["door_open"] & memory["had_key"] & ~memory["opened"]),
        "success": 12.0 * (info["success"] & memory["opened"]),
        # GUESS: the penalty is paid at every drop before the door opens, not only at the first.
        "drop": -0.5 * (memory["holding"] & ~info["has_key"] & ~memory["opened"]),
    }


def remember(step: Any) -> dict[str, Any]:
    return {
        "had_key": step.memory["had_key"] | step.info["has_key"],
        "opened": step.memory["opened"] | step.info["door_open"],
        "holding": step.info["has_key"],
    }
