"""Adapts gymnax's environments, which are named `gymnax:ID`, with their default parameters."""

from typing import Any

import gymnax
import jax
import jax.numpy as jnp

from farl_jax.errors import UserError, unknown
from farl_jax.tasks.adapters.foreign import AdaptedState, actions_of, jax_task, unsupported
from farl_jax.tasks.adapters.naming import tree_quantities
from farl_jax.tasks.dynamics import Functions
from farl_jax.tasks.interface import Box
from farl_jax.tasks.task import Task


def adapt(name: str, physics: str) -> tuple[Task, str]:
    """Return the task for a gymnax environment, and the name of its engine. `physics` is ignored."""
    if name not in gymnax.registered_envs:
        raise UserError(unknown("gymnax id", name, gymnax.registered_envs))
    env, params = gymnax.make(name)
    space = env.action_space(params)
    actions = actions_of(space)
    if type(observations := env.observation_space(params)).__name__ != "Box":
        raise unsupported("observation", observations, "a Box")

    def reset(key: jax.Array) -> AdaptedState:
        obs, state = env.reset_env(key, params)
        return AdaptedState(state, jnp.ravel(obs).astype(jnp.float32))

    def step(moment: AdaptedState, action: Any, key: jax.Array) -> AdaptedState:
        # This uses `step_env` because gymnax's `step` resets in the same call, and so loses an episode's last state.
        action = action.reshape(space.shape) if isinstance(actions, Box) else action
        obs, state, reward, terminated, _ = env.step_env(key, moment.state, action, params)
        state = jax.tree.map(lambda old, new: jnp.reshape(new, old.shape), moment.state, state)
        reward, terminated, truncated = (
            jnp.reshape(x, ()) for x in (reward, terminated, env.is_truncated(state, params))
        )
        return AdaptedState(state, jnp.ravel(obs), reward, terminated != 0, (), truncated != 0)

    return jax_task(Functions(reset, step), actions, int(params.max_steps_in_episode), tree_quantities), "jax"
