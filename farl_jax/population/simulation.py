"""The stages that contain the task. Training and evaluation share them, and they depend on no program or learner.

The worlds of all lanes lie along one flat axis: nested vmap over MJX has failed to compile in scenes with contacts.
Keys pass between stages as their raw data, since a jitted function is slower to return typed keys.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.random import wrap_key_data

from farl_jax.population.batching import in_blocks
from farl_jax.population.layout import Layout
from farl_jax.population.stages import Binder, stage
from farl_jax.tasks.batching import LIGHT, ONCE
from farl_jax.tasks.dynamics import PRECISION
from farl_jax.tasks.episodes import EnvState, Transition, init_envs, reset_ended, select, step_envs, zero_transitions
from farl_jax.tasks.task import HOST_ENGINES, LoadedTask


class StepInputs(NamedTuple):
    """For each world: whether it takes a step, its key, and the step at which its episode is cut off, or 0."""

    active: jax.Array
    keys: jax.Array
    limit: jax.Array


class StepResult(NamedTuple):
    """What a step gave in each world: the transition, whether its episode ended, and the episode's totals so far."""

    transition: Transition
    ended: jax.Array
    outcome: jax.Array
    milestones: jax.Array


class Simulation(NamedTuple):
    """The stages below, bound to a layout."""

    zero_env_state: Callable[..., EnvState]
    simulate: Callable[..., tuple[EnvState, StepResult]]
    reset_envs: Callable[..., EnvState]

    @classmethod
    def of(cls, layout: Layout, bind: Binder) -> "Simulation":
        task, lanes = layout.task, layout.block(layout.lanes)
        block = lanes * layout.envs if lanes and task.physics not in HOST_ENGINES else None  # those skip on their own
        return cls(bind(zero_env_state, task), bind(simulate, task, block), bind(reset_envs, task, block))

    def init_envs(self, keys: jax.Array, needed: jax.Array) -> EnvState:
        """Start an episode in each world that is `needed`."""
        return self.reset_envs(self.zero_env_state(keys, needed), keys, needed)


@stage(level=ONCE)
def zero_env_state(task: LoadedTask, keys: jax.Array, needed: jax.Array) -> EnvState:
    """Zeros for `reset_envs` to fill, so that the task's reset is compiled only there."""
    shapes = jax.eval_shape(lambda: init_envs(task, wrap_key_data(keys), needed))
    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)


@stage(0)
def simulate(
    task: LoadedTask, block: int | None, env_state: EnvState, step_inputs: StepInputs, actions: jax.Array
) -> tuple[EnvState, StepResult]:
    """Apply actions [lane, environment, ...]. A world that is not active, or whose action is not finite, stays."""
    actions = actions.reshape(len(env_state.t), *actions.shape[2:])
    active = step_inputs.active & jnp.isfinite(actions).reshape(len(actions), -1).all(axis=1)

    def step(state: tuple[EnvState, Any, Any], active: Any, keys: Any, actions: Any) -> tuple[EnvState, Any, Any]:
        with jax.default_matmul_precision(PRECISION):
            after, transition, ended = step_envs(task, state[0], jnp.nan_to_num(actions), wrap_key_data(keys), active)
        return select(active, after, state[0]), transition, ended

    idle = env_state, zero_transitions(task.interface, active.shape), jnp.zeros_like(active)
    env_state, transition, ended = in_blocks(block, step, idle, active, step_inputs.keys, actions)
    return env_state, StepResult(
        transition, active & (ended | (env_state.t == step_inputs.limit)), env_state.outcome, env_state.milestones
    )


@stage(0, level=LIGHT)
def reset_envs(task: LoadedTask, block: int | None, env_state: EnvState, keys: jax.Array, ended: jax.Array) -> EnvState:
    def reset(env_state: EnvState, ended: jax.Array, keys: jax.Array) -> EnvState:
        with jax.default_matmul_precision(PRECISION):
            return reset_ended(task, env_state, wrap_key_data(keys), ended)

    return in_blocks(block, reset, env_state, ended, keys)


def envs_to_initialise(task: LoadedTask, used: Any) -> Any:
    """Padding needs a valid state too wherever a batch steps it. A Python environment is only made if it is used."""
    return used | (task.physics != "host")


def by_lane(lanes: int, tree: Any) -> Any:
    """Reshape arrays from [world, ...] to [lane, environment, ...]."""
    return jax.tree.map(lambda x: x.reshape(lanes, len(x) // lanes, *x.shape[1:]), tree)
