"""The reference design for `gymnax:MountainCar-v0`: gain mechanical energy, and reach the flag soon."""

from typing import Any

import jax
import jax.numpy as jnp


def energy(obs: Any) -> jax.Array:
    position, velocity = obs.vector
    return 0.5 * velocity**2 + 0.0025 / 3 * jnp.sin(3 * position)


def reward(step: Any) -> dict[str, Any]:
    gain = 1000 * (energy(step.next_obs) - energy(step.obs))
    return {"energy": gain, "time": -0.02, "flag": 3.0 * (step.next_obs[0] >= 0.5)}
