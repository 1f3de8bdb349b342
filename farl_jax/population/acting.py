"""One step in every environment of every lane.

Arrays are [lane, environment, ...], except in `worlds`, where both share one flat axis: nested vmap
over MJX has failed to compile in scenes with contacts.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from farl_jax.learners.experience import Experience
from farl_jax.learners.off_policy import OffPolicy
from farl_jax.population.layout import LaneData, Layout
from farl_jax.population.novelty import CELLS, visit
from farl_jax.population.policy import Policy, features, scaled
from farl_jax.population.relay import assistance, begin_control, pass_control
from farl_jax.population.tally import Fault, Tally, empty_tally, mark
from farl_jax.programs.bank import observe_lanes, reward_lanes
from farl_jax.tasks.episodes import Transition, Worlds, advance, begin, restart, select


class Actors(NamedTuple):
    """What changes with every environment step. The last three are None unless a lane has novelty or a relay."""

    worlds: Worlds
    memory: jax.Array
    episode_return: jax.Array
    faults: jax.Array
    tally: Tally
    visits: Any
    control: Any
    readiness_memory: Any


class Instant(NamedTuple):
    """A step's number, the share of training that is done, and a key for each lane."""

    number: jax.Array
    progress: jax.Array
    keys: jax.Array


def first_actors(layout: Layout, lanes: LaneData, keys: jax.Array) -> Actors:
    n, envs, relay = len(keys), lanes.learner.envs, lanes.relay
    return Actors(
        worlds=begin(layout.task, world_keys(keys, envs), jnp.ones(n * envs, bool)),
        memory=jnp.repeat(lanes.memory[:, None], envs, axis=1),
        episode_return=jnp.zeros((n, envs)),
        faults=jnp.zeros(n, jnp.int32),
        tally=empty_tally(lanes.weights.shape, len(layout.task.definition.milestones), len(lanes.learner.statistics)),
        visits=lanes.novelty and jnp.zeros((n, CELLS), jnp.int32),
        control=relay and begin_control(relay.on[:, None] * assistance(0.0), _draws(keys, envs)),
        readiness_memory=relay and jnp.repeat(relay.memory[:, None], envs, axis=1),
    )


def collect(layout: Layout, lanes: LaneData, policy: Policy, actors: Actors, now: Instant) -> tuple[Actors, Experience]:
    task, learner, space = layout.task, lanes.learner, layout.task.interface.actions
    n, envs = actors.episode_return.shape
    act_keys, step_keys, reset_keys = jax.vmap(lambda key: jax.random.split(key, 3))(now.keys).T

    def by_lane(tree: Any) -> Any:
        return jax.tree.map(lambda x: x.reshape(n, envs, *x.shape[1:]), tree)

    def act(learner: Any, actor: Any, obs: jax.Array, key: jax.Array) -> jax.Array:
        action = learner.act(actor, space, obs, key)
        if isinstance(learner, OffPolicy):
            return jnp.where(now.number * envs < learner.warmup, space.sample(key, (envs,)), action)
        return action

    mapped = features(layout, lanes, by_lane(actors.worlds.obs))
    actions = jax.vmap(act)(learner, policy.actor, scaled(policy.moments, mapped), act_keys)
    own = unassisted = jnp.ones((n, envs), bool)
    if lanes.relay:
        own, unassisted = actors.control.attempt == 0, ~actors.control.assisted
        actions = select(own, actions, _source_actions(layout, lanes, by_lane(actors.worlds.obs), act_keys))
    faults = mark(mark(actors.faults, Fault.NONFINITE_OBSERVATION_PROGRAM, mapped), Fault.NONFINITE_LEARNER, actions)

    active = jnp.repeat(lanes.real & (faults == Fault.OK), envs)
    flat_actions = jnp.nan_to_num(actions).reshape(n * envs, *actions.shape[2:])
    stepped, transition, ended = advance(task, actors.worlds, flat_actions, world_keys(step_keys, envs), active)
    worlds, transition, ended = by_lane((stepped, transition, ended))
    ended |= worlds.t == learner.episode_limit[:, None]
    faults = mark(faults, Fault.NONFINITE_SIMULATOR, worlds.obs, worlds.outcome)
    handoff = jnp.zeros((n, envs), bool)
    if lanes.relay:
        actors, ended, handoff = _relay(layout, lanes, actors, transition, ended, now)

    terms, memory = reward_lanes(layout.rewards, lanes.reward, transition, actors.memory, lanes.weights.shape[1])
    reward = jnp.sum(terms * lanes.weights[:, None], axis=-1)
    faults = mark(faults, Fault.NONFINITE_REWARD_PROGRAM, terms, reward)
    episode_return, visits = actors.episode_return + reward, actors.visits
    if lanes.novelty:
        visits, bonus = jax.vmap(visit)(lanes.novelty, visits, transition.next_obs, own)
        reward += bonus

    def finished(x: jax.Array) -> jax.Array:
        return select(ended & unassisted, x, jnp.zeros_like(x)).sum(axis=1)

    tally = actors.tally._replace(
        steps=actors.tally.steps + envs,
        source_steps=actors.tally.source_steps + jnp.sum(~own, axis=1),
        handoffs=actors.tally.handoffs + handoff.sum(axis=1),
        terms=actors.tally.terms + jnp.sum(terms * own[..., None], axis=1),
        episodes=actors.tally.episodes + finished(ended),
        outcome=actors.tally.outcome + finished(worlds.outcome),
        episode_return=actors.tally.episode_return + finished(episode_return),
        length=actors.tally.length + finished(worlds.t),
        milestones=actors.tally.milestones + finished(worlds.milestones),
    )
    actors = actors._replace(
        worlds=restart(task, stepped, world_keys(reset_keys, envs), ended.ravel() & active),
        memory=jnp.where(ended[..., None], lanes.memory[:, None], memory),
        episode_return=jnp.where(ended, 0.0, episode_return),
        faults=faults,
        tally=select(faults == Fault.OK, tally, actors.tally),
        visits=visits,
    )
    return actors, Experience(transition.obs, actions, reward, transition.next_obs, transition.terminated, ended, own)


def _source_actions(layout: Layout, lanes: LaneData, obs: jax.Array, keys: jax.Array) -> jax.Array:
    """The source samples its actions: a policy that is only partly trained often stalls without the noise."""
    relay, space = lanes.relay, layout.task.interface.actions
    seen = obs[..., : layout.task.interface.visible]
    mapped = observe_lanes(layout.source_observers, relay.observer, seen, relay.moments.mean.shape[1])
    return jax.vmap(lambda learner, actor, obs, key: learner.act(actor, space, obs, key))(
        relay.learner, relay.actor, scaled(relay.moments, mapped), keys
    )


def _relay(
    layout: Layout, lanes: LaneData, actors: Actors, transition: Transition, ended: jax.Array, now: Instant
) -> tuple[Actors, jax.Array, jax.Array]:
    """A readiness that is not a number hands nothing over."""
    relay, limit, horizon = lanes.relay, lanes.learner.episode_limit[:, None], layout.task.definition.horizon
    ready, memory = reward_lanes(layout.readiness, relay.readiness, transition, actors.readiness_memory, 1)
    control, ended, handoff = pass_control(
        actors.control,
        ready[..., 0] > 0,
        ended,
        transition.t + 1,
        jnp.where(limit > 0, jnp.minimum(limit, horizon), horizon),
        relay.on[:, None] * assistance(now.progress),
        _draws(now.keys, ended.shape[1]),
    )
    memory = jnp.where(ended[..., None], relay.memory[:, None], memory)
    return actors._replace(control=control, readiness_memory=memory), ended, handoff


def _draws(keys: jax.Array, envs: int) -> jax.Array:
    """Uniform numbers from a branch of their own, so that a relay shifts no other draw."""
    return jax.vmap(lambda key: jax.random.uniform(jax.random.fold_in(key, 2**30), (envs,)))(keys)


def world_keys(keys: jax.Array, envs: int) -> jax.Array:
    return jax.vmap(lambda key: jax.random.split(key, envs))(keys).ravel()
