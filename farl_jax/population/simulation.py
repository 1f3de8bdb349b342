"""The stages that step and reset the task's environments.

Training and evaluation share them, and they depend on no program or learner. The environments of all lanes lie along
one flat axis, because nested vmap over MJX has failed to compile in scenes with contacts. Random keys pass between
stages as raw key data, because a jitted function is slower to return typed keys.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.random import wrap_key_data

from farl_jax.population.batching import in_blocks
from farl_jax.population.layout import Layout
from farl_jax.population.stages import Binder, stage
from farl_jax.tasks.batching import LIGHT_WORK_LEVEL, RUN_ONCE_LEVEL
from farl_jax.tasks.dynamics import PRECISION
from farl_jax.tasks.episodes import EnvState, Transition, init_envs, reset_ended, select, step_envs, zero_transitions
from farl_jax.tasks.task import HOST_ENGINES, LoadedTask


class StepInputs(NamedTuple):
    """The inputs of a physics step other than the actions, with a row for each environment.

    Attributes:
        active: Whether the environment takes a step.
        keys: The raw data of its random key.
        limit: The step at which its episode is truncated, or 0 for the task's own horizon.
    """

    active: jax.Array
    keys: jax.Array
    limit: jax.Array


class StepResult(NamedTuple):
    """The result of a physics step before any reset, with a row for each environment.

    Attributes:
        transition: The step as a reward program sees it.
        ended: Whether the episode terminated or was truncated.
        outcome: The episode's outcome so far.
        milestones: Which milestones the episode has reached so far.
    """

    transition: Transition
    ended: jax.Array
    outcome: jax.Array
    milestones: jax.Array


class Simulation(NamedTuple):
    """The three stages of this module, with their static arguments bound for one layout."""

    zero_env_state: Callable[..., EnvState]
    simulate: Callable[..., tuple[EnvState, StepResult]]
    reset_envs: Callable[..., EnvState]

    @classmethod
    def of(cls, layout: Layout, bind: Binder) -> "Simulation":
        """Bind the stages for `layout`."""
        task, block_lanes = layout.task, layout.block(layout.lanes)
        # Engines that run on the host skip inactive environments themselves, so they need no blocks.
        block = block_lanes * layout.envs if block_lanes and task.physics not in HOST_ENGINES else None
        return cls(bind(zero_env_state, task), bind(simulate, task, block), bind(reset_envs, task, block))

    def init_envs(self, keys: jax.Array, needed: jax.Array) -> EnvState:
        """Start an episode in each environment where `needed` is true."""
        return self.reset_envs(self.zero_env_state(keys, needed), keys, needed)


@stage(level=RUN_ONCE_LEVEL)
def zero_env_state(task: LoadedTask, keys: jax.Array, needed: jax.Array) -> EnvState:
    """Return a state of zeros for `reset_envs` to fill, so that the task's reset is compiled only in that stage."""
    shapes = jax.eval_shape(lambda: init_envs(task, wrap_key_data(keys), needed))
    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)


@stage(0)
def simulate(
    task: LoadedTask, block: int | None, env_state: EnvState, step_inputs: StepInputs, actions: jax.Array
) -> tuple[EnvState, StepResult]:
    """Apply actions of shape [lanes, envs, ...], and return the next state and the step's result.

    An environment that is not active, or whose action is not finite, stays as it is. `block` is the number of
    environments that step at a time, or None for all at once.
    """
    actions = actions.reshape(len(env_state.t), *actions.shape[2:])
    active = step_inputs.active & jnp.isfinite(actions).reshape(len(actions), -1).all(axis=1)

    def step(state: tuple[EnvState, Any, Any], active: Any, keys: Any, actions: Any) -> tuple[EnvState, Any, Any]:
        with jax.default_matmul_precision(PRECISION):
            next_state, transition, ended = step_envs(
                task, state[0], jnp.nan_to_num(actions), wrap_key_data(keys), active
            )
        return select(active, next_state, state[0]), transition, ended

    initial = env_state, zero_transitions(task.interface, active.shape), jnp.zeros_like(active)
    env_state, transition, ended = in_blocks(block, step, initial, active, step_inputs.keys, actions)
    return env_state, StepResult(
        transition, active & (ended | (env_state.t == step_inputs.limit)), env_state.outcome, env_state.milestones
    )


@stage(0, level=LIGHT_WORK_LEVEL)
def reset_envs(task: LoadedTask, block: int | None, env_state: EnvState, keys: jax.Array, ended: jax.Array) -> EnvState:
    """Start a new episode in each environment where `ended` is true."""

    def reset(env_state: EnvState, ended: jax.Array, keys: jax.Array) -> EnvState:
        with jax.default_matmul_precision(PRECISION):
            return reset_ended(task, env_state, wrap_key_data(keys), ended)

    return in_blocks(block, reset, env_state, ended, keys)


def envs_to_initialise(task: LoadedTask, used: Any) -> Any:
    """Return the mask of the environments that need a first state, given the mask of those that are `used`.

    A batched simulator steps the padding too, so that needs a valid state. A Python environment, such as Gymnasium's,
    is only created if it is used.
    """
    return used | (task.physics != "host")


def by_lane(lanes: int, tree: Any) -> Any:
    """Reshape arrays from [lanes * envs, ...] to [lanes, envs, ...]."""
    return jax.tree.map(lambda x: x.reshape(lanes, len(x) // lanes, *x.shape[1:]), tree)
