"""Defines what changes around a robot during an episode of a `mujoco_task`: its commands, and pushes."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.errors import UserError
from farl_jax.tasks.interface import Kind


@dataclass(frozen=True)
class Command:
    """A value that the policy is told, such as a joystick's velocity. It is drawn uniformly, and becomes a field.

    Attributes:
        meaning: What the command asks for, in words and with units. The proposer reads it.
        low: The least value, as a number or as one number per entry.
        high: The greatest value, in the same form.
        seconds: The time after which it is drawn again, or None to keep it for the episode.
        zero: The share of the draws that are all zeros, so that a robot also learns to stand still.
        kind: What the values are, as for a `Field`.
    """

    meaning: str
    low: Any
    high: Any
    _: KW_ONLY
    seconds: float | None = None
    zero: float = 0.0
    kind: Kind = "velocity"

    def __post_init__(self) -> None:
        try:
            low, high = np.broadcast_arrays(np.asarray(self.low, float), np.asarray(self.high, float))
        except (TypeError, ValueError) as error:
            raise UserError(
                f"a command's `low` and `high` must be numbers, or lists of equal length: {error}"
            ) from error
        if low.ndim > 1 or not (np.isfinite([low, high]).all() and (low <= high).all()):
            raise UserError(f"a command must run from `low` to `high`, not from {self.low} to {self.high}")
        if not (0 <= self.zero <= 1 and (self.seconds is None or 0 < self.seconds < math.inf)):
            raise UserError("a command's `zero` must be from 0 to 1, and its `seconds` positive")

    def draw(self, key: jax.Array) -> jax.Array:
        """Return a new value, drawn with the random `key`."""
        (low, high), (value_key, zero_key) = np.broadcast_arrays(self.low, self.high), jax.random.split(key)
        value = jax.random.uniform(value_key, low.shape, minval=low, maxval=high)
        return jnp.where(jax.random.bernoulli(zero_key, float(self.zero)), 0, value)


@dataclass(frozen=True)
class Pushes:
    """Horizontal forces on a body, which come at random times and from random directions.

    Attributes:
        body: The name of the body.
        force: The greatest force, in N. Each push's force is drawn uniformly from 0 to it.
        seconds: The duration of a push.
        every: The mean time from the end of a push to the next, in seconds.
    """

    body: str
    force: float
    _: KW_ONLY
    seconds: float = 0.2
    every: float = 4.0

    def __post_init__(self) -> None:
        if not (0 <= self.force < math.inf and 0 < self.seconds < math.inf and 0 < self.every < math.inf):
            raise UserError(f"the force of pushes must not be negative, and their times must be positive: {self}")


def no_push() -> tuple[jax.Array, jax.Array]:
    """Return the state of pushes at an episode's start: the number of steps left, and the horizontal force."""
    return jnp.int32(0), jnp.zeros(2)


def next_push(pushes: Pushes, state: tuple[jax.Array, jax.Array], key: jax.Array, hz: float) -> tuple[jax.Array, ...]:
    """Return the state of pushes for the next step, at `hz` steps per second."""
    (chance, size, turns), (left, force) = jax.random.uniform(key, (3,)), state
    starts = (left == 0) & (chance < 1 / (pushes.every * hz))
    new = pushes.force * size * jnp.array([jnp.cos(2 * jnp.pi * turns), jnp.sin(2 * jnp.pi * turns)])
    left = jnp.where(starts, max(1, round(pushes.seconds * hz)), jnp.maximum(left - 1, 0))
    return left, jnp.where(starts, new, force * (left > 0))
