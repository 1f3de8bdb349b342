"""The jitted step: every lane collects a rollout, then every lane learns from it.

A lane's random draws come from its seed and the iteration alone.
"""

import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.learners.experience import Experience
from farl_jax.learners.moments import Moments, absorb, init_moments
from farl_jax.learners.off_policy import OffPolicy
from farl_jax.population.acting import Actors, Instant, collect, first_actors
from farl_jax.population.layout import LaneData, Layout
from farl_jax.population.mesh import by_device, place, sharding
from farl_jax.population.policy import Policy, features, scaled
from farl_jax.population.replay import empty_replay, sample
from farl_jax.population.tally import Fault, mark
from farl_jax.tasks.batching import is_serial
from farl_jax.tasks.episodes import select
from farl_jax.tasks.rollouts import Stream, stream_key

MOST_KEPT_STEPS = 12
_kept: set[Hashable] = set()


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
    return by_device(layout.mesh, functools.partial(_start, layout), lanes)


def _start(layout: Layout, lanes: LaneData) -> Carry:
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

    def iteration(lanes: LaneData, i: jax.Array, carry: Carry) -> Carry:
        keys = _lane_keys(lanes, i + 1, lanes.learner.rollout + 2).T
        times = i * lanes.learner.rollout + jnp.arange(lanes.learner.rollout)
        now = Instant(times, jnp.full(len(times), i / total), keys[2:])
        actors, steps = jax.lax.scan(functools.partial(collect, layout, lanes, carry.policy), carry.actors, now)
        steps = jax.tree.map(lambda x: x.swapaxes(0, 1), steps)
        return _learn(layout, lanes, carry._replace(actors=actors), steps, keys[:2], i, i / total)

    def chunk(lanes: LaneData, carry: Carry) -> Carry:
        return jax.lax.fori_loop(first, last, functools.partial(iteration, lanes), carry)

    return by_device(layout.mesh, chunk, lanes, carry)


class CompiledStep(NamedTuple):
    """The carry's shapes, and the memory that the step takes on all devices together."""

    carry: Carry
    bytes: int


def compile_training(layout: Layout, data: LaneData) -> CompiledStep:
    """Compile `start` and `train_chunk` without running them."""
    lanes, zero = place(layout.mesh, len(data.real), data), np.int32(0)
    start.lower(layout.without_programs(), lanes).compile()
    shapes = start.eval_shape(layout.without_programs(), lanes)
    carry = jax.tree.map(lambda x: x.update(sharding=sharding(layout.mesh, x)), shapes)
    memory: Any = train_chunk.lower(layout, lanes, carry, zero, zero, zero).compile().memory_analysis()
    return CompiledStep(carry, layout.mesh.size * (memory.argument_size_in_bytes + memory.temp_size_in_bytes))


def make_room(needed: Iterable[tuple[Layout, LaneData]]) -> None:
    """Drop all that is compiled, if these steps would be too many beside the earlier ones.

    JAX keeps a step until the process ends. On a CPU each holds over a thousand memory maps, and Linux allows 65,530.
    """
    steps = {(layout, jax.tree.structure(data), len(data.real)) for layout, data in needed}
    if not steps <= _kept and len(_kept | steps) > MOST_KEPT_STEPS:
        jax.clear_caches()
        _kept.clear()
    _kept.update(steps)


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
        data = draw(replay, written, keys[0], layout.updates * learner.batch_size, learner.n_step, learner.gamma)
        data = jax.tree.map(lambda x: x.reshape(n, layout.updates, learner.batch_size, *x.shape[2:]), data)
        mapped = features(layout, lanes, data.obs)
        ready &= written * learner.envs >= learner.warmup
    ready &= data.valid.any(axis=(1, 2))
    next_mapped = features(layout, lanes, data.next_obs)
    data = data._replace(obs=scaled(moments, mapped), next_obs=scaled(moments, next_mapped))

    def update(learner: Any, state: Any, data: Any, key: jax.Array) -> tuple[Any, jax.Array]:
        return learner.update(state, layout.task.interface.actions, data, key, progress)

    state, statistics = _each_lane(update, ready, learner, carry.state, data, keys[1])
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


def _each_lane(update: Callable[..., Any], ready: jax.Array, *rows: Any) -> tuple[Any, jax.Array]:
    """On a CPU, lanes learn one after another: each then stays in the cache, and one that is not `ready` is free."""
    if not is_serial():
        return jax.vmap(update)(*rows)

    def unchanged(learner: Any, state: Any, *_: Any) -> tuple[Any, jax.Array]:
        return state, jnp.zeros(len(learner.statistics))

    return jax.lax.map(lambda lane: jax.lax.cond(lane[0], update, unchanged, *lane[1:]), (ready, *rows))


def _lane_keys(lanes: LaneData, number: jax.Array | int, count: int) -> jax.Array:
    def keys(seed: jax.Array) -> jax.Array:
        return jax.random.split(jax.random.fold_in(stream_key(seed, Stream.TRAINING), number), count)

    return jax.vmap(keys)(lanes.seed)
