"""The jitted step: every lane collects a rollout, then every lane learns from it.

A lane's random draws come from its seed and the iteration alone.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from farl_jax.learners.experience import Experience
from farl_jax.learners.moments import Moments, absorb, init_moments
from farl_jax.learners.off_policy import OffPolicy
from farl_jax.population.acting import Actors, Instant, collect, first_actors
from farl_jax.population.layout import LaneData, Layout
from farl_jax.population.policy import Policy, features, scaled
from farl_jax.population.replay import empty_replay, sample
from farl_jax.population.tally import Fault, mark
from farl_jax.tasks.episodes import select
from farl_jax.tasks.rollouts import Stream, stream_key


class Carry(NamedTuple):
    actors: Actors
    state: Any
    moments: Moments
    replay: Experience | None

    @property
    def policy(self) -> Policy:
        return Policy(self.state.actor, self.moments)


@functools.partial(jax.jit, static_argnums=0)
def start(layout: Layout, lanes: LaneData) -> Carry:
    """Fresh networks and episodes."""
    task, learner, n = layout.task, lanes.learner, len(lanes.seed)
    network_keys, world_keys = _lane_keys(lanes, 0, 2).T

    def init(learner: Any, key: jax.Array, width: jax.Array) -> tuple[Any, Moments]:
        return learner.init(key, task.interface.actions, layout.width, width), init_moments((layout.width,))

    state, moments = jax.vmap(init)(learner, network_keys, lanes.width)
    replay = empty_replay(task.interface, (n, layout.replay_rows, learner.envs)) if layout.replay_rows else None
    return Carry(first_actors(layout, lanes, world_keys), state, moments, replay)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=2)
def train_chunk(
    layout: Layout, lanes: LaneData, carry: Carry, first: jax.Array, last: jax.Array, total: jax.Array
) -> Carry:
    """Iterations `first` to `last` of `total`. All three are data, so no depth compiles anew."""

    def iteration(i: jax.Array, carry: Carry) -> Carry:
        keys = _lane_keys(lanes, i + 1, lanes.learner.rollout + 2).T
        times = i * lanes.learner.rollout + jnp.arange(lanes.learner.rollout)
        now = Instant(times, jnp.full(len(times), i / total), keys[2:])
        actors, steps = jax.lax.scan(functools.partial(collect, layout, lanes, carry.policy), carry.actors, now)
        steps = jax.tree.map(lambda x: x.swapaxes(0, 1), steps)
        return _learn(layout, lanes, carry._replace(actors=actors), steps, keys[:2], i, i / total)

    return jax.lax.fori_loop(first, last, iteration, carry)


def _learn(
    layout: Layout,
    lanes: LaneData,
    carry: Carry,
    steps: Experience,
    keys: jax.Array,
    i: jax.Array,
    progress: Any,
) -> Carry:
    """One update of every lane that has no fault; the others keep their state."""
    learner, n, actors = lanes.learner, len(lanes.seed), carry.actors
    replay, ready = carry.replay, lanes.real
    mapped = features(layout, lanes, steps.obs)
    moments = jax.vmap(absorb)(carry.moments, mapped.reshape(n, -1, layout.width), steps.valid.reshape(n, -1))
    moments = select(learner.normalize_observations, moments, carry.moments)
    data: Any = steps
    if isinstance(learner, OffPolicy):
        row, written = i * learner.rollout % layout.replay_rows, (i + 1) * learner.rollout
        replay = jax.tree.map(lambda old, new: jax.lax.dynamic_update_slice_in_dim(old, new, row, 1), replay, steps)
        draw: Any = jax.vmap(sample, (0, None, 0, None, 0, 0))
        data = draw(replay, written, keys[0], learner.updates * learner.batch_size, learner.n_step, learner.gamma)
        data = jax.tree.map(lambda x: x.reshape(n, learner.updates, learner.batch_size, *x.shape[2:]), data)
        mapped = features(layout, lanes, data.obs)
        ready &= written * learner.envs >= learner.warmup
    ready &= data.valid.any(axis=(1, 2))
    next_mapped = features(layout, lanes, data.next_obs)
    data = data._replace(obs=scaled(moments, mapped), next_obs=scaled(moments, next_mapped))

    def update(learner: Any, state: Any, data: Any, key: jax.Array) -> tuple[Any, jax.Array]:
        return learner.update(state, layout.task.interface.actions, data, key, progress)

    state, statistics = jax.vmap(update)(learner, carry.state, data, keys[1])
    faults = mark(actors.faults, Fault.NONFINITE_OBSERVATION_PROGRAM, next_mapped, moments)
    faults = jnp.where(ready, mark(faults, Fault.NONFINITE_LEARNER, statistics, state.actor), faults)
    learned = ready & (faults == Fault.OK)
    tally = actors.tally._replace(updates=actors.tally.updates + 1, optimiser=actors.tally.optimiser + statistics)
    return Carry(
        actors._replace(faults=faults, tally=select(learned, tally, actors.tally)),
        select(learned, state, carry.state),
        select(faults == Fault.OK, moments, carry.moments),
        replay,
    )


def _lane_keys(lanes: LaneData, number: jax.Array | int, count: int) -> jax.Array:
    def keys(seed: jax.Array) -> jax.Array:
        return jax.random.split(jax.random.fold_in(stream_key(seed, Stream.TRAINING), number), count)

    return jax.vmap(keys)(lanes.seed)
