"""Runs whole episodes under a fixed policy, and derives the random keys of episodes from a seed.

The probe, the program checker's example inputs and policy evaluation all use it.
"""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.errors import UserError
from farl_jax.tasks.batching import LIGHT_WORK_LEVEL, compiler_options
from farl_jax.tasks.episodes import Transition, diverged, init_envs, select, step_envs, zero_transitions
from farl_jax.tasks.task import LoadedTask


class Stream(enum.IntEnum):
    """The independent random streams that come from one seed, so that no two uses of it share an episode.

    Attributes:
        TRAINING: The episodes in which lanes train.
        PROBE: The probe's episodes of random actions.
        SELECTION: The episodes on which designs are scored and ranked.
        HELD_OUT: The episodes of the final score, which play no part in selection.
        SENSING: The episodes that FARL's sensing phase records.
    """

    TRAINING = 0
    PROBE = 1
    SELECTION = 2
    HELD_OUT = 3
    SENSING = 4


def stream_key(seed: Any, stream: Any) -> jax.Array:
    """Return the root key of one of a seed's streams."""
    return jax.random.fold_in(jax.random.key(seed), jnp.uint32(stream))


def numbered_keys(key: jax.Array, count: int) -> jax.Array:
    """Derive `count` keys from `key`. The i-th key does not depend on `count`."""
    return jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(count))


def step_keys(keys: jax.Array, t: Any) -> jax.Array:
    """Return the keys of step `t`, of shape [episodes, 2]: the policy's key and then the simulator's."""
    return jax.vmap(lambda key: jax.random.split(jax.random.fold_in(key, t + 2**16)))(keys)


class Rollouts(NamedTuple):
    """The results of a batch of whole episodes.

    Attributes:
        length: The number of steps in each episode, of shape [episodes].
        outcome: The outcome of each episode, of shape [episodes].
        milestones: Whether each milestone was reached, of shape [episodes, milestones].
        diverged: Whether each episode stopped at a non-finite observation or outcome, of shape [episodes].
        steps: The transitions of the recorded episodes, of shape [episodes, time, ...]. Those from an episode's
            `length` onwards are padding.
    """

    length: Any
    outcome: Any
    milestones: Any
    diverged: Any
    steps: Transition

    @property
    def valid(self) -> np.ndarray:
        """A mask of shape [episodes, time] of the entries of `steps` that are not padding."""
        return np.arange(self.steps.t.shape[1])[None] < self.length[:, None]


def roll_out(
    task: LoadedTask,
    act: Callable[[jax.Array, jax.Array], jax.Array],
    keys: jax.Array,
    active: jax.Array,
    recorded: np.ndarray,
) -> Rollouts:
    """Run one episode per key, until it ends or diverges.

    Args:
        task: The task to run.
        act: The policy, as a function `act(obs, keys)` of the whole batch.
        keys: The key of each episode, of shape [episodes].
        active: A mask of the episodes to run, of shape [episodes].
        recorded: The indices of the episodes whose transitions are returned in `steps`.
    """
    first, horizon = init_envs(task, keys, active), task.definition.horizon

    def step(carry: Any) -> Any:
        t, env_state, running, steps = carry
        keys_t = step_keys(keys, t)
        after, transition, ended = step_envs(task, env_state, act(env_state.obs, keys_t[:, 0]), keys_t[:, 1], running)
        steps = jax.tree.map(lambda buffer, new: buffer.at[:, t].set(new[recorded]), steps, transition)
        return t + 1, select(running, after, env_state), running & ~ended & ~diverged(after), steps

    steps = zero_transitions(task.interface, (len(recorded), horizon))
    _, last, _, steps = jax.lax.while_loop(lambda carry: carry[2].any(), step, (0, first, active, steps))
    return Rollouts(last.t, last.outcome, last.milestones, diverged(last), steps)


def _roll_out_randomly(task: LoadedTask, seed: jax.Array, episodes: int) -> Rollouts:
    keys = numbered_keys(stream_key(seed, Stream.PROBE), episodes)
    sample = jax.vmap(task.interface.actions.sample)
    return roll_out(task, lambda _, keys: sample(keys), keys, jnp.ones(episodes, bool), np.arange(episodes))


def random_rollouts(task: LoadedTask, seed: int, episodes: int) -> Rollouts:
    """Run episodes of uniformly random actions, and return them as NumPy arrays, cut to the longest episode."""
    run = jax.jit(_roll_out_randomly, static_argnums=(0, 2), compiler_options=compiler_options(LIGHT_WORK_LEVEL))
    rollouts: Rollouts = jax.device_get(run(task, np.uint32(seed), episodes))
    if rollouts.diverged.any():
        raise UserError(f"the task {task.name} gives a non-finite observation or score under random actions")
    return rollouts._replace(steps=jax.tree.map(lambda x: x[:, : rollouts.length.max()], rollouts.steps))
