"""The stages around the physics in one step of every lane: its keys, its programs, and the record of it.

Arrays have axes [lane, environment, ...], except those of the worlds, in which both share one axis.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.random import fold_in, key_data

from farl_jax.learners.experience import Experience
from farl_jax.population.data import ProgramData, Schedule
from farl_jax.population.novelty import NoveltyData, visit
from farl_jax.population.relay import Assistance
from farl_jax.population.simulation import Command, Stepped, by_lane
from farl_jax.population.stages import stage
from farl_jax.population.tally import Fault, Tally, mark
from farl_jax.programs.bank import Bank, observe_lanes, reward_lanes
from farl_jax.tasks.batching import LIGHT
from farl_jax.tasks.episodes import Worlds, select
from farl_jax.tasks.interface import Interface
from farl_jax.tasks.rollouts import Stream, stream_key


class Actors(NamedTuple):
    """What changes with every environment step. The last three are None unless a lane has novelty or a relay.

    `features` are what each lane's observation program makes of its worlds' current observations.
    """

    worlds: Worlds
    features: jax.Array
    memory: jax.Array
    episode_return: jax.Array
    faults: jax.Array
    tally: Tally
    visits: Any
    control: Any
    readiness_memory: Any


class StepKeys(NamedTuple):
    """The raw data of a step's keys: each lane's own, its policy's, and one for each world's reset.

    `learner` has two for each lane, for the replay and the update with which the step's iteration ends.
    """

    lane: jax.Array
    policy: jax.Array
    reset: jax.Array
    learner: jax.Array


class ProgramResults(NamedTuple):
    """The reward's terms, and the features of the observations that the step led to, before any reset."""

    terms: jax.Array
    next_features: jax.Array


def iteration_key(seed: jax.Array, number: Any, use: Any) -> jax.Array:
    """A lane's random draws depend only on its seed, the iteration's number from 1, and their use in it.

    Use 0 samples the replay, 1 serves the update, and 2 + j the iteration's step j. In iteration 0, use 0 makes the
    networks and use 1 the first episodes.
    """
    return fold_in(fold_in(stream_key(seed, Stream.TRAINING), number), use)


def world_keys(keys: jax.Array, envs: int) -> jax.Array:
    return jax.vmap(lambda key: jax.random.split(key, envs))(keys).ravel()


@stage(level=LIGHT)
def begin_step(
    interface: Interface, envs: int, schedule: Schedule, done: jax.Array, faults: jax.Array
) -> tuple[jax.Array, StepKeys, Command, jax.Array]:
    """After `done` steps, return the next one's number, its keys, the physics' command, and zeros for the actions."""
    wanted = jnp.stack([done % schedule.rollout + 2, jnp.zeros_like(done), jnp.ones_like(done)], axis=1)
    drawn = jax.vmap(jax.vmap(iteration_key, (None, None, 0)))(schedule.seed, done // schedule.rollout + 1, wanted)
    keys = drawn[:, 0]
    uses = jax.vmap(lambda key: jax.random.split(key, 3))(keys).T
    physics, reset = key_data(jax.vmap(world_keys, (0, None))(uses[1:], envs))
    active, zero = schedule.running & (faults == Fault.OK), interface.actions.zero()
    command = Command(jnp.repeat(active, envs), physics, jnp.repeat(schedule.episode_limit, envs))
    actions = jnp.zeros((len(done), envs, *zero.shape), zero.dtype)
    return done + 1, StepKeys(key_data(keys), key_data(uses[0]), reset, key_data(drawn[:, 1:])), command, actions


@stage(level=LIGHT)
def observe(interface: Interface, width: int, bank: Bank, which: jax.Array, obs: jax.Array) -> jax.Array:
    """Each lane's features of its worlds' raw observations."""
    return observe_lanes(bank, which, by_lane(len(which), obs[:, : interface.visible]), width)


@stage(level=LIGHT)
def run_programs(
    interface: Interface,
    width: int,
    terms: int,
    observers: Bank,
    rewards: Bank,
    programs: ProgramData,
    memory: jax.Array,
    stepped: Stepped,
    active: jax.Array,
    obs: jax.Array,
) -> tuple[ProgramResults, jax.Array, jax.Array]:
    """Return the results for a step, the reward's next memory, and the features of `obs`, which follows any reset."""
    stepped, active, obs = by_lane(len(memory), (stepped, active, obs))
    values, later = reward_lanes(rewards, programs.reward, stepped.transition, memory, terms)
    memory = jnp.where(stepped.ended[..., None], programs.memory[:, None], select(active, later, memory))
    both = jnp.concatenate([stepped.transition.next_obs, obs], axis=1)[..., : interface.visible]
    next_features, features = jnp.split(observe_lanes(observers, programs.observer, both, width), 2, axis=1)
    return ProgramResults(values, next_features), memory, features


@stage(0, 1, level=LIGHT)
def record(
    actors: Actors,
    recent: Experience,
    number: jax.Array,
    running: jax.Array,
    weights: jax.Array,
    novelty: NoveltyData | None,
    features: jax.Array,
    actions: jax.Array,
    stepped: Stepped,
    results: ProgramResults,
    assistance: Assistance | None,
) -> tuple[Actors, Experience]:
    """Mark faults, add step `number` to the returns and tallies, and write it into the ring of `recent` steps."""
    n, envs = actors.episode_return.shape
    transition, ended, outcome, milestones = by_lane(n, stepped)
    own, unassisted, handoff = assistance or Assistance(*(jnp.full((n, envs), flag) for flag in (True, True, False)))
    reward = jnp.sum(results.terms * weights[:, None], axis=-1)
    faults = mark(actors.faults, Fault.NONFINITE_OBSERVATION_PROGRAM, features)
    faults = mark(faults, Fault.NONFINITE_LEARNER, actions)
    faults = mark(faults, Fault.NONFINITE_SIMULATOR, transition.next_obs, outcome)
    faults = mark(faults, Fault.NONFINITE_REWARD_PROGRAM, results.terms, reward)
    faults = mark(faults, Fault.NONFINITE_OBSERVATION_PROGRAM, results.next_features)
    episode_return, visits = actors.episode_return + reward, actors.visits
    if novelty:
        visits, bonus = jax.vmap(visit)(novelty, visits, transition.next_obs, own & running[:, None])
        reward += bonus

    def finished(x: jax.Array) -> jax.Array:
        return select(ended & unassisted, x, jnp.zeros_like(x)).sum(axis=1)

    tally = actors.tally._replace(
        steps=actors.tally.steps + envs,
        source_steps=actors.tally.source_steps + jnp.sum(~own, axis=1),
        handoffs=actors.tally.handoffs + handoff.sum(axis=1),
        terms=actors.tally.terms + jnp.sum(results.terms * own[..., None], axis=1),
        episodes=actors.tally.episodes + finished(ended),
        outcome=actors.tally.outcome + finished(outcome),
        episode_return=actors.tally.episode_return + finished(episode_return),
        length=actors.tally.length + finished(transition.t + 1),
        milestones=actors.tally.milestones + finished(milestones),
    )
    actors = actors._replace(
        episode_return=select(running, jnp.where(ended, 0.0, episode_return), actors.episode_return),
        faults=jnp.where(running, faults, actors.faults),
        tally=select(running & (faults == Fault.OK), tally, actors.tally),
        visits=visits,
    )
    step = Experience(features, actions, reward, results.next_features, transition.terminated, ended, own)
    place = (number[0] - 1) % recent.reward.shape[1]
    return actors, jax.tree.map(lambda ring, x: jax.lax.dynamic_update_index_in_dim(ring, x, place, 1), recent, step)
