"""The jitted step: every lane collects a rollout, then every lane learns from it.

Arrays are [lane, environment, ...], except in `worlds`, where both share one flat axis: nested vmap
over MJX has failed to compile in scenes with contacts. A lane's random draws come from its seed and the
iteration alone.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from farl_jax.learners import SAC
from farl_jax.learners.experience import Experience
from farl_jax.learners.moments import Moments, absorb, init_moments
from farl_jax.population.layout import LaneData, Layout
from farl_jax.population.policy import features, scaled
from farl_jax.population.replay import empty_replay, sample
from farl_jax.population.tally import Fault, Tally, mark
from farl_jax.programs.bank import reward_lanes
from farl_jax.tasks.episodes import Worlds, advance, begin, restart, select
from farl_jax.tasks.rollouts import Stream, stream_key


class Actors(NamedTuple):
    """What changes with every environment step."""

    worlds: Worlds
    memory: jax.Array
    episode_return: jax.Array
    faults: jax.Array
    tally: Tally


class Carry(NamedTuple):
    actors: Actors
    state: Any
    moments: Moments
    replay: Experience | None


@functools.partial(jax.jit, static_argnums=0)
def start(layout: Layout, lanes: LaneData) -> Carry:
    """Fresh networks and episodes."""
    task, learner, n = layout.task, lanes.learner, len(lanes.seed)
    network_keys, world_keys = _lane_keys(lanes, 0, 2).T

    def init(learner: Any, key: jax.Array, width: jax.Array) -> tuple[Any, Moments]:
        return learner.init(key, task.interface.actions, layout.width, width), init_moments((layout.width,))

    state, moments = jax.vmap(init)(learner, network_keys, lanes.width)
    zeros, counts = jnp.zeros(n), jnp.zeros(n, jnp.int32)
    milestones, optimiser = (jnp.zeros((n, len(x))) for x in (task.definition.milestones, learner.statistics))
    actors = Actors(
        worlds=begin(task, _world_keys(world_keys, learner.envs), jnp.ones(n * learner.envs, bool)),
        memory=jnp.repeat(lanes.memory[:, None], learner.envs, axis=1),
        episode_return=jnp.zeros((n, learner.envs)),
        faults=counts,
        tally=Tally(counts, jnp.zeros_like(lanes.weights), counts, zeros, zeros, counts, milestones, counts, optimiser),
    )
    replay = empty_replay(task.interface, (n, layout.replay_rows, learner.envs)) if layout.replay_rows else None
    return Carry(actors, state, moments, replay)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=2)
def train_chunk(
    layout: Layout, lanes: LaneData, carry: Carry, first: jax.Array, last: jax.Array, total: jax.Array
) -> Carry:
    """Iterations `first` to `last` of `total`. All three are data, so no depth compiles anew."""

    def iteration(i: jax.Array, carry: Carry) -> Carry:
        keys = _lane_keys(lanes, i + 1, lanes.learner.rollout + 2).T
        collect = functools.partial(_collect, layout, lanes, carry)
        times = i * lanes.learner.rollout + jnp.arange(lanes.learner.rollout)
        actors, steps = jax.lax.scan(collect, carry.actors, (times, keys[2:]))
        steps = jax.tree.map(lambda x: x.swapaxes(0, 1), steps)
        return _learn(layout, lanes, carry._replace(actors=actors), steps, keys[:2], i, i / total)

    return jax.lax.fori_loop(first, last, iteration, carry)


def _collect(
    layout: Layout, lanes: LaneData, carry: Carry, actors: Actors, inputs: tuple[jax.Array, jax.Array]
) -> tuple[Actors, Experience]:
    """One step in every environment of every lane."""
    task, learner, space = layout.task, lanes.learner, layout.task.interface.actions
    n, envs = actors.episode_return.shape
    act_keys, step_keys, reset_keys = jax.vmap(lambda key: jax.random.split(key, 3))(inputs[1]).T

    def by_lane(tree: Any) -> Any:
        return jax.tree.map(lambda x: x.reshape(n, envs, *x.shape[1:]), tree)

    def act(learner: Any, actor: Any, obs: jax.Array, key: jax.Array) -> jax.Array:
        action = learner.act(actor, space, obs, key)
        if isinstance(learner, SAC):
            return jnp.where(inputs[0] * envs < learner.warmup, space.sample(key, (envs,)), action)
        return action

    mapped = features(layout, lanes, by_lane(actors.worlds.obs))
    actions = jax.vmap(act)(learner, carry.state.actor, scaled(carry.moments, mapped), act_keys)
    faults = mark(mark(actors.faults, Fault.NONFINITE_OBSERVATION_PROGRAM, mapped), Fault.NONFINITE_LEARNER, actions)

    active = jnp.repeat(lanes.real & (faults == Fault.OK), envs)
    flat_actions = jnp.nan_to_num(actions).reshape(n * envs, *actions.shape[2:])
    worlds, transition, ended = advance(task, actors.worlds, flat_actions, _world_keys(step_keys, envs), active)
    ended |= worlds.t == jnp.repeat(learner.episode_limit, envs)
    restarted = restart(task, worlds, _world_keys(reset_keys, envs), ended & active)
    worlds, transition, ended = by_lane((worlds, transition, ended))
    faults = mark(faults, Fault.NONFINITE_SIMULATOR, worlds.obs, worlds.outcome)

    terms, memory = reward_lanes(layout.rewards, lanes.reward, transition, actors.memory, lanes.weights.shape[1])
    reward = jnp.sum(terms * lanes.weights[:, None], axis=-1)
    faults = mark(faults, Fault.NONFINITE_REWARD_PROGRAM, terms, reward)
    episode_return = actors.episode_return + reward

    def finished(x: jax.Array) -> jax.Array:
        return select(ended, x, jnp.zeros_like(x)).sum(axis=1)

    tally = actors.tally._replace(
        steps=actors.tally.steps + envs,
        terms=actors.tally.terms + terms.sum(axis=1),
        episodes=actors.tally.episodes + ended.sum(axis=1),
        outcome=actors.tally.outcome + finished(worlds.outcome),
        episode_return=actors.tally.episode_return + finished(episode_return),
        length=actors.tally.length + finished(worlds.t),
        milestones=actors.tally.milestones + finished(worlds.milestones),
    )
    actors = Actors(
        worlds=restarted,
        memory=jnp.where(ended[..., None], lanes.memory[:, None], memory),
        episode_return=jnp.where(ended, 0.0, episode_return),
        faults=faults,
        tally=select(faults == Fault.OK, tally, actors.tally),
    )
    return actors, Experience(transition.obs, actions, reward, transition.next_obs, transition.terminated, ended)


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
    moments = jax.vmap(absorb)(carry.moments, mapped.reshape(n, -1, layout.width))
    moments = select(learner.normalize_observations, moments, carry.moments)
    data: Any = steps
    if isinstance(learner, SAC):
        row, written = i * learner.rollout % layout.replay_rows, (i + 1) * learner.rollout
        replay = jax.tree.map(lambda old, new: jax.lax.dynamic_update_slice_in_dim(old, new, row, 1), replay, steps)
        draw: Any = jax.vmap(sample, (0, None, 0, None, 0, 0))
        data = draw(replay, written, keys[0], learner.updates * learner.batch_size, learner.n_step, learner.gamma)
        data = jax.tree.map(lambda x: x.reshape(n, learner.updates, learner.batch_size, *x.shape[2:]), data)
        mapped = features(layout, lanes, data.obs)
        ready &= written * learner.envs >= learner.warmup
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


def _world_keys(keys: jax.Array, envs: int) -> jax.Array:
    return jax.vmap(lambda key: jax.random.split(key, envs))(keys).ravel()
