"""Runs a benchmark's scripted demonstrators on its atomic tasks, to collect all the data that pretraining uses."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.errors import UserError
from farl_jax.skills.loading import LoadedBenchmark, single_stage_starts
from farl_jax.tasks.episodes import EnvState, diverged, env_state_from, step_envs
from farl_jax.tasks.interface import Discrete
from farl_jax.tasks.observation import Observation

FINISHED_STEPS = (
    4  # A demonstration ends once its demonstrator has reported that it is finished for this many steps in a row.
)
# The standard deviation of the noise on a continuous action as it is executed, so that demonstrations show how to
# recover. The recorded action has no noise.
NOISE = 0.25
_THINNING = 5  # Only one in this many observations under random actions is kept.


class Frames(NamedTuple):
    """The steps of many demonstrations, with one row for each step.

    Attributes:
        atomic: The index of the atomic task that was demonstrated, of shape [frames].
        obs: The observation, of shape [frames, features].
        action: The demonstrator's action for that observation, of shape [frames, ...]. For a backbone that returns
            chunks, `pretrain` replaces it with the next actions, of shape [frames, chunk, ...].
        finished: Whether the demonstrator reported that it had finished, of shape [frames].
        progress: A number that rises from 0 at a demonstration's start to 1 at its first `finished` frame, of shape
            [frames].
    """

    atomic: np.ndarray
    obs: np.ndarray
    action: np.ndarray
    finished: np.ndarray
    progress: np.ndarray

    def of(self, *atomics: int) -> "Frames":
        """Return the frames that belong to the given atomic tasks."""
        return Frames._make(column[np.isin(self.atomic, atomics)] for column in self)


def demonstrate(benchmark: LoadedBenchmark, key: jax.Array, episodes: int) -> tuple[Frames, np.ndarray, np.ndarray]:
    """Run `episodes` demonstrations of each atomic task, and as many episodes of random actions.

    Returns:
        The frames of the demonstrations that finished; for each frame, the index of its demonstration's last; and the
        observations under random actions, of shape [atomic tasks, frames, features].
    """
    obs, action, finished, valid = jax.device_get(_episodes(benchmark, key, episodes, False))
    complete = (finished & valid).sum(axis=-1) >= FINISHED_STEPS
    for instruction, count in zip(benchmark.definition.instructions, complete.sum(axis=1), strict=True):
        if not count:
            raise UserError(f"no demonstration of {instruction!r} finished within the benchmark's stage_steps")
    atomic, _, t = np.nonzero(rows := valid & complete[..., None])
    first_finished = np.broadcast_to(finished.argmax(axis=-1, keepdims=True), rows.shape)[rows]
    progress = np.minimum((t + (first_finished == 0)) / np.maximum(first_finished, 1), 1).astype(np.float32)
    random_obs = np.asarray(_episodes(benchmark, key, episodes, True)[0])[:, :, ::_THINNING]
    frames = Frames(atomic.astype(np.int32), obs[rows], action[rows], finished[rows], progress)
    last_frames = np.repeat(rows.sum(axis=-1).cumsum() - 1, rows.sum(axis=-1).ravel())
    return frames, last_frames, random_obs.reshape(len(obs), -1, obs.shape[-1])


@functools.partial(jax.jit, static_argnums=(0, 2))
def _episodes(benchmark: LoadedBenchmark, key: jax.Array, episodes: int, at_random: jax.Array) -> Any:
    """Run episodes of every atomic task, with the demonstrators' actions or, if `at_random`, with random ones.

    Returns:
        The observations, the demonstrators' actions, their `finished` flags, and a mask of the steps at which the
        episode was still running. Each has shape [atomic tasks, episodes, time, ...].
    """
    env, atomics = benchmark.env, benchmark.definition.atomics
    space, n = env.interface.actions, len(atomics) * episodes

    def ask_demonstrators(obs: jax.Array) -> tuple[jax.Array, jax.Array]:
        obs_by_task = [Observation(rows, env.interface.fields) for rows in obs.reshape(len(atomics), episodes, -1)]
        actions, flags = zip(
            *(jax.vmap(a.demonstrate)(o) for a, o in zip(atomics, obs_by_task, strict=True)), strict=True
        )
        return jnp.concatenate(actions).astype(space.zero().dtype), jnp.concatenate(flags).astype(bool)

    def step(carry: tuple[EnvState, jax.Array], key: jax.Array) -> Any:
        (env_state, finished_steps), (noise_key, step_key) = carry, jax.random.split(key)
        action, finished = ask_demonstrators(env_state.obs)
        executed = (
            action if isinstance(space, Discrete) else action + NOISE * jax.random.normal(noise_key, action.shape)
        )
        executed = jnp.where(at_random, space.sample(noise_key, (n,)), executed)
        running = (at_random | (finished_steps < FINISHED_STEPS)) & ~diverged(env_state)
        after = step_envs(env, env_state, executed, jax.random.split(step_key, n), running)[0]
        finished_steps = jnp.where(running, (finished_steps + 1) * finished, FINISHED_STEPS)
        return (after, finished_steps), (env_state.obs, action, finished, running)

    start_key, steps_key = jax.random.split(key)
    initial = env_state_from(
        env, single_stage_starts(env, atomics, jax.random.split(start_key, (len(atomics), episodes)))
    )
    keys = jax.random.split(steps_key, env.definition.horizon)
    steps = jax.lax.scan(step, (initial, jnp.zeros(n, jnp.int32)), keys)[1]
    return jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(len(atomics), episodes, len(keys), *x.shape[2:]), steps)
