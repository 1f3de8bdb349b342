"""Single-stage demonstrations: all that a backbone is pretrained on."""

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

LINGER = 4  # steps that a demonstration goes on for, once finished
NOISE = 0.25  # on a continuous action as it is carried out, so that demonstrations show how to recover
_THINNING = 5  # of the steps under random actions


class Frames(NamedTuple):
    """A row a step. `progress` rises from 0 at a demonstration's start to 1 where it is first `finished`."""

    atomic: np.ndarray
    obs: np.ndarray
    action: np.ndarray
    finished: np.ndarray
    progress: np.ndarray

    def of(self, *atomics: int) -> "Frames":
        return Frames._make(column[np.isin(self.atomic, atomics)] for column in self)


def demonstrate(benchmark: LoadedBenchmark, key: jax.Array, episodes: int) -> tuple[Frames, np.ndarray]:
    """The demonstrations that finished, and observations under random actions as [atomic task, frame, value]."""
    obs, action, finished, valid = jax.device_get(_episodes(benchmark, key, episodes, False))
    kept = (finished & valid).sum(axis=-1) >= LINGER
    for instruction, count in zip(benchmark.definition.instructions, kept.sum(axis=1), strict=True):
        if not count:
            raise UserError(f"no demonstration of {instruction!r} finished within the benchmark's stage_steps")
    atomic, _, t = np.nonzero(rows := valid & kept[..., None])
    first = np.broadcast_to(finished.argmax(axis=-1, keepdims=True), rows.shape)[rows]
    progress = np.minimum((t + (first == 0)) / np.maximum(first, 1), 1).astype(np.float32)
    wandering = np.asarray(_episodes(benchmark, key, episodes, True)[0])[:, :, ::_THINNING]
    frames = Frames(atomic.astype(np.int32), obs[rows], action[rows], finished[rows], progress)
    return frames, wandering.reshape(len(obs), -1, obs.shape[-1])


@functools.partial(jax.jit, static_argnums=(0, 2))
def _episodes(benchmark: LoadedBenchmark, key: jax.Array, episodes: int, at_random: jax.Array) -> Any:
    """Observations, the demonstrator's actions and flags, and which steps count, as [atomic task, episode, time]."""
    env, atomics = benchmark.env, benchmark.definition.atomics
    space, n = env.interface.actions, len(atomics) * episodes

    def advice(obs: jax.Array) -> tuple[jax.Array, jax.Array]:
        own = [Observation(rows, env.interface.fields) for rows in obs.reshape(len(atomics), episodes, -1)]
        actions, flags = zip(*(jax.vmap(a.demonstrate)(o) for a, o in zip(atomics, own, strict=True)), strict=True)
        return jnp.concatenate(actions).astype(space.zero().dtype), jnp.concatenate(flags).astype(bool)

    def step(carry: tuple[EnvState, jax.Array], key: jax.Array) -> Any:
        (env_state, lingered), (noise_key, step_key) = carry, jax.random.split(key)
        action, finished = advice(env_state.obs)
        taken = action if isinstance(space, Discrete) else action + NOISE * jax.random.normal(noise_key, action.shape)
        taken = jnp.where(at_random, space.sample(noise_key, (n,)), taken)
        running = (at_random | (lingered < LINGER)) & ~diverged(env_state)
        after = step_envs(env, env_state, taken, jax.random.split(step_key, n), running)[0]
        lingered = jnp.where(running, (lingered + 1) * finished, LINGER)
        return (after, lingered), (env_state.obs, action, finished, running)

    start_key, steps_key = jax.random.split(key)
    first = env_state_from(
        env, single_stage_starts(env, atomics, jax.random.split(start_key, (len(atomics), episodes)))
    )
    keys = jax.random.split(steps_key, env.definition.horizon)
    steps = jax.lax.scan(step, (first, jnp.zeros(n, jnp.int32)), keys)[1]
    return jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(len(atomics), episodes, len(keys), *x.shape[2:]), steps)
