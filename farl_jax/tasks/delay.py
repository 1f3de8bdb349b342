"""Delays the controls of a MuJoCo task on their way to the actuators, as a real robot's bus and motors do."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

MAX_STEPS = 64  # The longest delay, in steps.


class Pending(NamedTuple):
    """An episode's delay, and the controls that are on their way.

    Attributes:
        steps: The delay in steps, which need not be whole.
        controls: The controls of the last steps, newest first, of shape [longest delay, controls].
    """

    steps: jax.Array
    controls: jax.Array


def first_pending(key: jax.Array, low: float, high: float, controls: jax.Array) -> Pending:
    """Draw a delay from `low` to `high` steps. Until the first action arrives, the actuators keep `controls`."""
    steps = jax.random.uniform(key, minval=low, maxval=high)
    return Pending(steps, jnp.tile(controls, (max(1, math.ceil(high - 1e-9)), 1)))


def arriving(pending: Pending, controls: jax.Array) -> jax.Array:
    """Return the controls that act during this step, given those that are sent now.

    With a delay that is not a whole number of steps, two controls each act for a part of the step. The result is their
    mean over the step.
    """
    sent = jnp.concatenate([controls[None], pending.controls])
    shares = jnp.maximum(0, 1 - jnp.abs(jnp.arange(len(sent)) - pending.steps))
    return jnp.sum(shares[:, None] * sent, axis=0)


def after_sending(pending: Pending, controls: jax.Array) -> Pending:
    """Return what is on its way after a step in which `controls` were sent."""
    return pending._replace(controls=jnp.concatenate([controls[None], pending.controls[:-1]]))
