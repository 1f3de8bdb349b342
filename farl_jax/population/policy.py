"""Defines the record of a trained policy, and turns one into a function that a user can call."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from farl_jax.errors import UserError
from farl_jax.flattening import as_raw_vector
from farl_jax.learners import Learner
from farl_jax.learners.normalization import RunningStatistics, normalize
from farl_jax.precision import in_32_bits
from farl_jax.programs.dispatch import ProgramSet, observe_lanes
from farl_jax.programs.program import Program
from farl_jax.tasks.interface import Discrete, DiscreteGrid, Interface


class Policy(NamedTuple):
    """An actor's parameters, and the running statistics that normalise its input."""

    actor: Any
    obs_statistics: RunningStatistics


def policy_function(
    interface: Interface, learner: Learner, program: Program | None, trained: Policy
) -> Callable[[Any], Any]:
    """Return one lane's deterministic policy as a function from one observation to one action.

    It takes a raw observation or the environment's own, and returns the action as the environment takes it.
    `program` is the observation program, or None for the raw observation.
    """
    (actor, obs_statistics), parts = trained, interface.parts(interface.visible)

    @jax.jit
    def act(obs: jax.Array) -> jax.Array:
        features = observe_lanes(
            ProgramSet((program,)), jax.numpy.zeros(1, int), obs[None, None], len(obs_statistics.mean)
        )[0]
        return interface.actions.from_policy(
            learner.greedy_action(actor, interface.actions, normalize(obs_statistics, features))[0]
        )

    @in_32_bits
    def policy(obs: Any) -> Any:
        obs = as_raw_vector(parts, obs)
        if np.shape(obs) != (interface.visible,):
            raise UserError(
                f"the policy takes one raw observation of {interface.visible} values, not shape {np.shape(obs)}"
            )
        action = np.array(act(np.asarray(obs, np.float32)))
        if isinstance(interface.actions, DiscreteGrid):
            action = np.array(interface.actions.values[action])
        return int(action) if isinstance(interface.actions, Discrete) and not action.ndim else action

    return policy
