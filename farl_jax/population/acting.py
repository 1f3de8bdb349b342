"""The stages around the physics in one step of every lane: its keys, its programs, and the record of it.

Arrays have axes [lane, environment, ...], except those of the worlds, in which both share one axis.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.random import fold_in, key_data

from farl_jax.learners.experience import Experience
from farl_jax.population.lane_data import ProgramData, Schedule
from farl_jax.population.metrics import Fault, Metrics, mark
from farl_jax.population.novelty import NoveltyData, visit
from farl_jax.population.relay import Assistance
from farl_jax.population.simulation import StepInputs, StepResult, by_lane
from farl_jax.population.stages import stage
from farl_jax.programs.dispatch import ProgramSet, observe_lanes, reward_lanes
from farl_jax.tasks.batching import LIGHT
from farl_jax.tasks.episodes import EnvState, select
from farl_jax.tasks.interface import Interface
from farl_jax.tasks.rollouts import Stream, stream_key


class RolloutState(NamedTuple):
    """What changes with every environment step. The last three are None unless a lane has novelty or a relay.

    `features` are what each lane's observation program makes of its worlds' current observations.
    """

    env_state: EnvState
    features: jax.Array
    memory: jax.Array
    episode_return: jax.Array
    faults: jax.Array
    metrics: Metrics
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


def env_keys(keys: jax.Array, envs: int) -> jax.Array:
    return jax.vmap(lambda key: jax.random.split(key, envs))(keys).ravel()


@stage(level=LIGHT)
def begin_step(
    interface: Interface, envs: int, schedule: Schedule, done: jax.Array, faults: jax.Array
) -> tuple[jax.Array, StepKeys, StepInputs, jax.Array]:
    """After `done` steps, return the next one's number, its keys, the physics' command, and zeros for the actions."""
    wanted = jnp.stack([done % schedule.rollout + 2, jnp.zeros_like(done), jnp.ones_like(done)], axis=1)
    drawn = jax.vmap(jax.vmap(iteration_key, (None, None, 0)))(schedule.seed, done // schedule.rollout + 1, wanted)
    keys = drawn[:, 0]
    uses = jax.vmap(lambda key: jax.random.split(key, 3))(keys).T
    physics, reset = key_data(jax.vmap(env_keys, (0, None))(uses[1:], envs))
    active, zero = schedule.running & (faults == Fault.OK), interface.actions.zero()
    step_inputs = StepInputs(jnp.repeat(active, envs), physics, jnp.repeat(schedule.episode_limit, envs))
    actions = jnp.zeros((len(done), envs, *zero.shape), zero.dtype)
    return done + 1, StepKeys(key_data(keys), key_data(uses[0]), reset, key_data(drawn[:, 1:])), step_inputs, actions


@stage(level=LIGHT)
def observe(interface: Interface, width: int, program_set: ProgramSet, which: jax.Array, obs: jax.Array) -> jax.Array:
    """Each lane's features of its worlds' raw observations."""
    return observe_lanes(program_set, which, by_lane(len(which), obs[:, : interface.visible]), width)


@stage(level=LIGHT)
def run_programs(
    interface: Interface,
    width: int,
    terms: int,
    observers: ProgramSet,
    rewards: ProgramSet,
    programs: ProgramData,
    memory: jax.Array,
    step_result: StepResult,
    active: jax.Array,
    obs: jax.Array,
) -> tuple[ProgramResults, jax.Array, jax.Array]:
    """Return the results for a step, the reward's next memory, and the features of `obs`, which follows any reset."""
    step_result, active, obs = by_lane(len(memory), (step_result, active, obs))
    values, later = reward_lanes(rewards, programs.reward, step_result.transition, memory, terms)
    memory = jnp.where(step_result.ended[..., None], programs.memory[:, None], select(active, later, memory))
    both = jnp.concatenate([step_result.transition.next_obs, obs], axis=1)[..., : interface.visible]
    next_features, features = jnp.split(observe_lanes(observers, programs.observer, both, width), 2, axis=1)
    return ProgramResults(values, next_features), memory, features


@stage(0, 1, level=LIGHT)
def record(
    rollout_state: RolloutState,
    recent: Experience,
    number: jax.Array,
    running: jax.Array,
    weights: jax.Array,
    novelty: NoveltyData | None,
    features: jax.Array,
    actions: jax.Array,
    step_result: StepResult,
    results: ProgramResults,
    assistance: Assistance | None,
) -> tuple[RolloutState, Experience]:
    """Mark faults, add step `number` to the returns and tallies, and write it into the ring of `recent` steps."""
    n, envs = rollout_state.episode_return.shape
    transition, ended, outcome, milestones = by_lane(n, step_result)
    own, unassisted, handoff = assistance or Assistance(*(jnp.full((n, envs), flag) for flag in (True, True, False)))
    reward = jnp.sum(results.terms * weights[:, None], axis=-1)
    faults = mark(rollout_state.faults, Fault.NONFINITE_OBSERVATION_PROGRAM, features)
    faults = mark(faults, Fault.NONFINITE_LEARNER, actions)
    faults = mark(faults, Fault.NONFINITE_SIMULATOR, transition.next_obs, outcome)
    faults = mark(faults, Fault.NONFINITE_REWARD_PROGRAM, results.terms, reward)
    faults = mark(faults, Fault.NONFINITE_OBSERVATION_PROGRAM, results.next_features)
    episode_return, visits = rollout_state.episode_return + reward, rollout_state.visits
    if novelty:
        visits, bonus = jax.vmap(visit)(novelty, visits, transition.next_obs, own & running[:, None])
        reward += bonus

    def finished(x: jax.Array) -> jax.Array:
        return select(ended & unassisted, x, jnp.zeros_like(x)).sum(axis=1)

    metrics = rollout_state.metrics._replace(
        steps=rollout_state.metrics.steps + envs,
        source_steps=rollout_state.metrics.source_steps + jnp.sum(~own, axis=1),
        handoffs=rollout_state.metrics.handoffs + handoff.sum(axis=1),
        terms=rollout_state.metrics.terms + jnp.sum(results.terms * own[..., None], axis=1),
        episodes=rollout_state.metrics.episodes + finished(ended),
        outcome=rollout_state.metrics.outcome + finished(outcome),
        episode_return=rollout_state.metrics.episode_return + finished(episode_return),
        length=rollout_state.metrics.length + finished(transition.t + 1),
        milestones=rollout_state.metrics.milestones + finished(milestones),
    )
    rollout_state = rollout_state._replace(
        episode_return=select(running, jnp.where(ended, 0.0, episode_return), rollout_state.episode_return),
        faults=jnp.where(running, faults, rollout_state.faults),
        metrics=select(running & (faults == Fault.OK), metrics, rollout_state.metrics),
        visits=visits,
    )
    step = Experience(features, actions, reward, results.next_features, transition.terminated, ended, own)
    place = (number[0] - 1) % recent.reward.shape[1]
    return rollout_state, jax.tree.map(
        lambda ring, x: jax.lax.dynamic_update_index_in_dim(ring, x, place, 1), recent, step
    )
