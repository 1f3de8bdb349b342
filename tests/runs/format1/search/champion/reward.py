"""Written by the built-in proposer."""

import jax.numpy as jnp


def reward(step):
    return {
        "alive": 1.0,
        "ends_angle_low": -3.78 * (step.next_obs.angle < -0.201),
        "effort": -0.475 * jnp.sum(step.action**2),
        "velocity_deviation": -0.66 * step.next_obs.velocity ** 2,
    }
