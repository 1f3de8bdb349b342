"""The episode boundary, for a flat batch of worlds.

Resets are fresh draws, a step returns the true last observation, and termination stays apart from
truncation.
"""

from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from farl_jax.tasks.dynamics import Physics
from farl_jax.tasks.interface import Interface
from farl_jax.tasks.task import LoadedTask, Task

Tree = TypeVar("Tree")


class EnvState(NamedTuple):
    """Each world's episode so far: `t` steps, the `outcome` earned and the `milestones` reached."""

    physics: Physics
    obs: jax.Array
    t: jax.Array
    outcome: jax.Array
    milestones: jax.Array


class Transition(NamedTuple):
    """The inputs of a reward program, before the access setting is applied."""

    obs: Any
    action: Any
    next_obs: Any
    t: Any
    native_reward: Any
    terminated: Any
    info: dict[str, Any]


def zero_transitions(interface: Interface, shape: tuple[int, ...]) -> Transition:
    """Zeros with leading axes `shape`."""

    def blank(own: tuple[int, ...], dtype: Any) -> jax.Array:
        return jnp.zeros((*shape, *own), dtype)

    obs, zero = blank((interface.size,), "float32"), interface.actions.zero()
    return Transition(
        obs=obs,
        action=blank(zero.shape, zero.dtype),
        next_obs=obs,
        t=blank((), "int32"),
        native_reward=blank((), "float32"),
        terminated=blank((), "bool"),
        info={name: blank(*kind) for name, kind in interface.info.items()},
    )


def select(mask: jax.Array, chosen: Tree, other: Tree) -> Tree:
    """`chosen` where the leading axes' `mask` holds, else `other`."""

    def leaf(a: jax.Array, b: jax.Array) -> jax.Array:
        return jnp.where(mask.reshape(mask.shape + (1,) * (a.ndim - mask.ndim)), a, b)

    return jax.tree.map(leaf, chosen, other)


def init_envs(task: LoadedTask, keys: jax.Array, active: jax.Array) -> EnvState:
    return env_state_from(task, task.simulator.reset(keys, active))


def env_state_from(task: LoadedTask, physics: Physics) -> EnvState:
    n = len(obs := _observe(task, physics))
    milestones = jnp.zeros((n, len(task.definition.milestones)), bool)
    return EnvState(physics, obs, jnp.zeros(n, jnp.int32), jnp.zeros(n), milestones)


def step_envs(
    task: LoadedTask, env_state: EnvState, actions: jax.Array, keys: jax.Array, active: jax.Array
) -> tuple[EnvState, Transition, jax.Array]:
    """Apply the policies' actions; the last result says whose episode ended. No world is reset."""
    actions = task.interface.actions.from_policy(actions)
    physics = task.simulator.step(env_state.physics, actions, keys, active)
    feedback = jax.vmap(task.definition.feedback)(env_state.physics.state, actions, physics.state)
    milestones = env_state.milestones
    if task.definition.milestones:
        milestones |= jnp.stack([feedback.milestones[name] for name in task.definition.milestones], 1) != 0
    outcome = _totalled(task.definition, env_state, feedback.score.astype(jnp.float32))
    after = EnvState(physics, _observe(task, physics), env_state.t + 1, outcome, milestones)
    terminated, reward = feedback.terminated.astype(bool), feedback.native_reward.astype(jnp.float32)
    transition = Transition(env_state.obs, actions, after.obs, env_state.t, reward, terminated, dict(feedback.info))
    return after, transition, terminated | feedback.truncated.astype(bool) | (after.t >= task.definition.horizon)


def reset_ended(task: LoadedTask, env_state: EnvState, keys: jax.Array, ended: jax.Array) -> EnvState:
    """Begin a new episode in the worlds that have `ended`."""
    return jax.lax.cond(ended.any(), lambda: select(ended, init_envs(task, keys, ended), env_state), lambda: env_state)


def diverged(env_state: EnvState) -> jax.Array:
    return ~(jnp.isfinite(env_state.obs).all(axis=1) & jnp.isfinite(env_state.outcome))


def _totalled(task: Task, env_state: EnvState, score: jax.Array) -> jax.Array:
    match task.total:
        case "sum":
            return env_state.outcome + score
        case "mean":
            return env_state.outcome + score / task.horizon
        case "max":
            return jnp.where(env_state.t == 0, score, jnp.maximum(env_state.outcome, score))
        case "last":
            return score


def _observe(task: LoadedTask, physics: Physics) -> jax.Array:
    return jax.vmap(task.definition.observe)(physics.state).astype(jnp.float32)
