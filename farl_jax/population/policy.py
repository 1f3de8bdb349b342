"""A trained policy, and the path from raw observations to what its network takes."""

from typing import Any, NamedTuple

import jax

from farl_jax.learners.moments import Moments, standardize
from farl_jax.population.layout import LaneData, Layout
from farl_jax.programs.bank import observe_lanes


class Policy(NamedTuple):
    """An actor's parameters and the statistics that scale its input."""

    actor: Any
    moments: Moments


def features(layout: Layout, lanes: LaneData, obs: jax.Array) -> jax.Array:
    """Each lane's observation program, on raw observations with any axes after the lane's."""
    flat = obs.reshape(len(obs), -1, obs.shape[-1])[..., : layout.task.interface.visible]
    return observe_lanes(layout.observers, lanes.observer, flat, layout.width).reshape(*obs.shape[:-1], -1)


def scaled(moments: Moments, mapped: jax.Array) -> jax.Array:
    return jax.vmap(standardize)(moments, mapped)
