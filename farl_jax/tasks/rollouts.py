"""Whole episodes under a fixed policy: the probe, the checker's inputs and every evaluation."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.errors import UserError
from farl_jax.tasks.batching import LIGHT, compiler_options
from farl_jax.tasks.episodes import Transition, diverged, init_envs, select, step_envs, zero_transitions
from farl_jax.tasks.task import LoadedTask


class Stream(enum.IntEnum):
    """The uses of a seed. No two share an episode."""

    TRAINING = 0
    PROBE = 1
    SELECTION = 2
    HELD_OUT = 3
    SENSING = 4


def stream_key(seed: Any, stream: Any) -> jax.Array:
    return jax.random.fold_in(jax.random.key(seed), jnp.uint32(stream))


def numbered_keys(key: jax.Array, count: int) -> jax.Array:
    """Keys of which the first n are the same for every `count`."""
    return jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(count))


def step_keys(keys: jax.Array, t: Any) -> jax.Array:
    """For each episode's key, the policy's and the simulator's at step `t`."""
    return jax.vmap(lambda key: jax.random.split(jax.random.fold_in(key, t + 2**16)))(keys)


class Rollouts(NamedTuple):
    """A row an episode. `steps` has axes [episode, time], and is valid before each episode's `length`."""

    length: Any
    outcome: Any
    milestones: Any
    diverged: Any
    steps: Transition

    @property
    def valid(self) -> np.ndarray:
        return np.arange(self.steps.t.shape[1])[None] < self.length[:, None]


def roll_out(
    task: LoadedTask,
    act: Callable[[jax.Array, jax.Array], jax.Array],
    keys: jax.Array,
    active: jax.Array,
    recorded: np.ndarray,
) -> Rollouts:
    """One episode for each key, under `act(obs, keys)`. `steps` holds the `recorded` episodes only."""
    first, horizon = init_envs(task, keys, active), task.definition.horizon

    def step(carry: Any) -> Any:
        t, env_state, running, steps = carry
        now = step_keys(keys, t)
        after, transition, ended = step_envs(task, env_state, act(env_state.obs, now[:, 0]), now[:, 1], running)
        steps = jax.tree.map(lambda kept, new: kept.at[:, t].set(new[recorded]), steps, transition)
        return t + 1, select(running, after, env_state), running & ~ended & ~diverged(after), steps

    steps = zero_transitions(task.interface, (len(recorded), horizon))
    _, last, _, steps = jax.lax.while_loop(lambda carry: carry[2].any(), step, (0, first, active, steps))
    return Rollouts(last.t, last.outcome, last.milestones, diverged(last), steps)


def _random(task: LoadedTask, seed: jax.Array, episodes: int) -> Rollouts:
    keys = numbered_keys(stream_key(seed, Stream.PROBE), episodes)
    sample = jax.vmap(task.interface.actions.sample)
    return roll_out(task, lambda _, keys: sample(keys), keys, jnp.ones(episodes, bool), np.arange(episodes))


def random_rollouts(task: LoadedTask, seed: int, episodes: int) -> Rollouts:
    """Episodes under uniformly random actions, as NumPy arrays."""
    run = jax.jit(_random, static_argnums=(0, 2), compiler_options=compiler_options(LIGHT))
    rollouts: Rollouts = jax.device_get(run(task, np.uint32(seed), episodes))
    if rollouts.diverged.any():
        raise UserError(f"the task {task.name} gives a non-finite observation or score under random actions")
    return rollouts._replace(steps=jax.tree.map(lambda x: x[:, : rollouts.length.max()], rollouts.steps))
