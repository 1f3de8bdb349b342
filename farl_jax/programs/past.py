"""Keeps an episode's recent past, which an observation program may read: the last action, the step and a history."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.tasks.episodes import Transition
from farl_jax.tasks.interface import Actions, Interface
from farl_jax.tasks.observation import Observation

MAX_HISTORY = 64  # The most earlier observations that a program may ask for.


class PastArrays(NamedTuple):
    """The past of a batch of episodes, as plain arrays. The shapes here leave out the leading axes.

    Attributes:
        action: The policy's last output, before any transform. A continuous one lies in [-1, 1].
        t: The number of steps that the episode has taken.
        obs: The earlier raw observations, newest first, of shape [rows, size]. There is always at least one row.
    """

    action: Any
    t: Any
    obs: Any


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class History(Observation):
    """Earlier observations, newest first. Its vector and its fields have a leading axis, and it can act as an array."""

    def __jax_array__(self) -> jax.Array:
        return self.vector

    def __getattr__(self, name: str) -> Any:
        is_field = any(field.name == name for field in self._fields)
        if not (is_field or name.startswith("_")) and hasattr(jax.Array, name):
            return getattr(self.vector, name)
        return super().__getattr__(name)


class Past(NamedTuple):
    """What `observe`, `observe_critic` and `transform_action` may know of the episode so far.

    Attributes:
        action: The policy's last output, before any transform. It is 0 at an episode's start.
        t: The index of the step that comes next, as an int32 that starts at 0.
        obs: The `HISTORY` earlier observations, newest first. Before an episode's start, it repeats the first one.
    """

    action: jax.Array
    t: jax.Array
    obs: History


def as_past(interface: Interface, past: PastArrays, history: int) -> Past:
    """Return the `Past` that a program with this `HISTORY` sees."""
    return Past(past.action, past.t, History(past.obs[..., :history, :], interface.fields))


def first_past(actions: Actions, obs: Any, rows: int) -> PastArrays:
    """Return the past of episodes that start with the observations `obs`, of shape [..., size]."""
    batch, zero = obs.shape[:-1], actions.zero()
    history = jnp.repeat(obs[..., None, :], rows, axis=-2)
    return PastArrays(jnp.zeros((*batch, *zero.shape), zero.dtype), jnp.zeros(batch, jnp.int32), history)


def next_past(past: PastArrays, obs: Any, action: Any) -> PastArrays:
    """Return the past after the policy has answered `obs` with `action`."""
    history = jnp.concatenate([obs[..., None, :], past.obs[..., :-1, :]], axis=-2)
    return PastArrays(within_range(action), past.t + 1, history)


def within_range(action: Any) -> jax.Array:
    """Clip a policy's continuous output to [-1, 1]. A discrete one is returned unchanged."""
    return jnp.clip(action, -1, 1) if jnp.issubdtype(action.dtype, jnp.floating) else action


def recorded_pasts(actions: Actions, steps: Transition, rows: int) -> PastArrays:
    """Return the past before each of the steps of recorded episodes, whose axes are [episode, time].

    The recorded actions stand for the policy's outputs, as they would without a transform.
    """
    t = np.arange(steps.t.shape[1])
    last = actions.to_policy(steps.action[:, np.maximum(t - 1, 0)])
    started = (t > 0).reshape(1, -1, *[1] * (last.ndim - 2))
    return PastArrays(last * started, steps.t, steps.obs[:, np.maximum(t[:, None] - 1 - np.arange(rows)[None], 0)])
