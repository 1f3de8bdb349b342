"""Starts, steps and resets episodes in a flat batch of environments, for both training and evaluation.

Every reset draws a new start. Stepping never resets, so a transition holds an episode's true last observation.
Termination is kept apart from truncation.
"""

import functools
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from farl_jax.tasks.dynamics import Physics
from farl_jax.tasks.evaluator import measure_step
from farl_jax.tasks.interface import Interface
from farl_jax.tasks.metrics import accumulate
from farl_jax.tasks.task import LoadedTask, Task, score_after_end

Tree = TypeVar("Tree")


class EnvState(NamedTuple):
    """The state of the current episode in each environment of a batch.

    Attributes:
        physics: The simulator's state.
        obs: The raw observations, of shape [envs, size].
        t: The number of steps taken in the episode, of shape [envs].
        outcome: The outcome of the episode so far, of shape [envs].
        milestones: Whether each milestone has been reached, of shape [envs, milestones].
        metrics: The totals of the task's metrics, of shape [envs, metrics, 2], or None if it has none.
    """

    physics: Physics
    obs: jax.Array
    t: jax.Array
    outcome: jax.Array
    milestones: jax.Array
    metrics: Any = None


class Transition(NamedTuple):
    """The inputs of a reward program, before the access setting is applied.

    `action` is in the task's own range, not the policy's. `t` is the step's index in its episode, from 0.
    """

    obs: Any
    action: Any
    next_obs: Any
    t: Any
    native_reward: Any
    terminated: Any
    info: dict[str, Any]


def zero_transitions(interface: Interface, shape: tuple[int, ...]) -> Transition:
    """Return transitions that are filled with zeros and have the leading axes `shape`."""

    def zeros(entry_shape: tuple[int, ...], dtype: Any) -> jax.Array:
        return jnp.zeros((*shape, *entry_shape), dtype)

    obs, action = zeros((interface.size,), "float32"), interface.actions.zero()
    return Transition(
        obs=obs,
        action=zeros(action.shape, action.dtype),
        next_obs=obs,
        t=zeros((), "int32"),
        native_reward=zeros((), "float32"),
        terminated=zeros((), "bool"),
        info={name: zeros(*shape_and_dtype) for name, shape_and_dtype in interface.info.items()},
    )


def select(mask: jax.Array, chosen: Tree, other: Tree) -> Tree:
    """Take `chosen` where `mask` is true and `other` elsewhere. The mask covers the leading axes of every leaf."""

    def leaf(a: jax.Array, b: jax.Array) -> jax.Array:
        return jnp.where(mask.reshape(mask.shape + (1,) * (a.ndim - mask.ndim)), a, b)

    return jax.tree.map(leaf, chosen, other)


def init_envs(task: LoadedTask, keys: jax.Array, active: jax.Array) -> EnvState:
    """Start an episode in one environment per key. The result is undefined where `active` is false."""
    return env_state_from(task, task.simulator.reset(keys, active))


def env_state_from(task: LoadedTask, physics: Physics) -> EnvState:
    """Return the state of episodes that start from a given batch of simulator states."""
    n = len(obs := _observe(task, physics))
    milestones = jnp.zeros((n, len(task.definition.milestones)), bool)
    metrics = jnp.zeros((n, len(task.definition.metrics), 2)) if task.definition.metrics else None
    return EnvState(physics, obs, jnp.zeros(n, jnp.int32), jnp.zeros(n), milestones, metrics)


def step_envs(
    task: LoadedTask, env_state: EnvState, actions: jax.Array, keys: jax.Array, active: jax.Array
) -> tuple[EnvState, Transition, jax.Array]:
    """Step every environment once with its policy's action, without resetting any.

    Returns:
        The next state, the transitions, and a mask of shape [envs] of the episodes that terminated or were truncated.
    """
    actions = task.interface.actions.from_policy(actions)
    physics = task.simulator.step(env_state.physics, actions, keys, active)
    feedback = jax.vmap(task.definition.feedback)(env_state.physics.state, actions, physics.state)
    milestones = env_state.milestones
    if task.definition.milestones:
        milestones |= jnp.stack([feedback.milestones[name] for name in task.definition.milestones], 1) != 0
    outcome = _updated_outcome(task.definition, env_state, feedback.score.astype(jnp.float32))
    terminated, reward = feedback.terminated.astype(bool), feedback.native_reward.astype(jnp.float32)
    t, stopped = env_state.t + 1, terminated | feedback.truncated.astype(bool)
    if task.definition.score_after_end is not None:
        score = jax.vmap(functools.partial(score_after_end, task.definition))(
            env_state.physics.state, actions, physics.state
        )
        remaining = task.definition.horizon - t
        outcome = jnp.where(
            stopped & (remaining > 0), _outcome_at_horizon(task.definition, outcome, score, remaining), outcome
        )
    if (metrics := env_state.metrics) is not None:
        measure = jax.vmap(functools.partial(measure_step, task.definition))
        measured = measure(env_state.physics.state, actions, physics.state, feedback)
        metrics = jax.vmap(functools.partial(accumulate, task.definition.metrics))(metrics, measured)
    after = EnvState(physics, _observe(task, physics), t, outcome, milestones, metrics)
    transition = Transition(env_state.obs, actions, after.obs, env_state.t, reward, terminated, dict(feedback.info))
    return after, transition, stopped | (t >= task.definition.horizon)


def reset_ended(task: LoadedTask, env_state: EnvState, keys: jax.Array, ended: jax.Array) -> EnvState:
    """Start a new episode in each environment where `ended` is true."""
    return jax.lax.cond(ended.any(), lambda: select(ended, init_envs(task, keys, ended), env_state), lambda: env_state)


def diverged(env_state: EnvState) -> jax.Array:
    """Tell for each environment whether its observation, its outcome or a metric holds a NaN or an infinity."""
    finite = jnp.isfinite(env_state.obs).all(axis=1) & jnp.isfinite(env_state.outcome)
    return ~(finite if env_state.metrics is None else finite & jnp.isfinite(env_state.metrics).all(axis=(1, 2)))


def _updated_outcome(task: Task, env_state: EnvState, score: jax.Array) -> jax.Array:
    """Return each episode's outcome after one more score, according to the task's `total`."""
    match task.total:
        case "sum":
            return env_state.outcome + score
        case "mean":
            return env_state.outcome + score / task.horizon
        case "max":
            return jnp.where(env_state.t == 0, score, jnp.maximum(env_state.outcome, score))
        case "last":
            return score


def _outcome_at_horizon(task: Task, outcome: jax.Array, score: jax.Array, remaining: jax.Array) -> jax.Array:
    """Return each episode's outcome after one or more `remaining` steps that all have the same `score`."""
    match task.total:
        case "sum":
            return outcome + score * remaining
        case "mean":
            return outcome + score * remaining / task.horizon
        case "max":
            return jnp.maximum(outcome, score)
        case "last":
            return score


def _observe(task: LoadedTask, physics: Physics) -> jax.Array:
    return jax.vmap(task.definition.observe)(physics.state).astype(jnp.float32)
