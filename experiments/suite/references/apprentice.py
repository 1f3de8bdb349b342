"""The reference design for `apprentice`: study up to the top grade, and only then count money."""

from typing import Any

import jax
import jax.numpy as jnp


def observe(obs: Any) -> jax.Array:
    return jnp.array([obs.grade, obs.lessons, obs.energy])


def reward(step: Any) -> dict[str, Any]:
    before, after, qualified = step.obs, step.next_obs, step.obs.grade == 2
    learnt = 12 * (after.grade - before.grade) + after.lessons - before.lessons
    return {"learning": ~qualified * learnt, "income": qualified * (after.savings - before.savings) / 12}
