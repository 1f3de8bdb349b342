"""The stages around the physics in each training step: they derive its keys, run the programs and record the results.

`step.py` calls them in order. Arrays have shape [lanes, envs, ...], except the inputs and outputs of the physics, which
have shape [lanes * envs, ...].
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.random import fold_in, key_data

from farl_jax.learners.experience import Experience
from farl_jax.population.lane_data import ProgramData, Schedule
from farl_jax.population.metrics import Fault, Metrics, mark_nonfinite
from farl_jax.population.novelty import NoveltyData, count_visits
from farl_jax.population.relay import Assistance
from farl_jax.population.simulation import StepInputs, StepResult, by_lane
from farl_jax.population.stages import stage
from farl_jax.programs.dispatch import ProgramSet, observe_lanes, reward_lanes
from farl_jax.programs.past import PastArrays, first_past, next_past
from farl_jax.tasks.batching import LIGHT_WORK_LEVEL
from farl_jax.tasks.episodes import EnvState, select
from farl_jax.tasks.interface import Interface
from farl_jax.tasks.rollouts import Stream, stream_key


class RolloutState(NamedTuple):
    """The part of the training state that changes with every environment step.

    Attributes:
        env_state: The state of every environment.
        features: The current observations after each lane's observation program, of shape [lanes, envs, width].
        memory: The reward program's episode memory in each environment.
        episode_return: The return of each current episode so far, without any novelty bonus.
        faults: Each lane's `Fault`.
        metrics: Each lane's sums for its learning curve.
        visits: The novelty bonus's visit counts, of shape [lanes, CELLS], or None if no lane has the bonus.
        control: The relay's `Control`, or None if no lane has a relay.
        readiness_memory: The readiness program's episode memory, or None if no lane has a relay.
        best: The lanes' `BestEpisodes`, or None if they keep none.
        past: The episodes' `PastArrays`, or None if no program reads a past.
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
    best: Any = None
    past: Any = None


class StepKeys(NamedTuple):
    """The random keys of one step, as raw key data.

    Attributes:
        lane: Each lane's key for this step, from which the policy's, the physics' and the relay's are derived.
        policy: Each lane's key for sampling actions.
        reset: Each environment's key for a reset.
        learner: Two keys per lane, for the replay sampling and the update at the end of this step's iteration.
    """

    lane: jax.Array
    policy: jax.Array
    reset: jax.Array
    learner: jax.Array


class ProgramResults(NamedTuple):
    """What the programs computed for one step.

    Attributes:
        terms: The reward terms before weighting, of shape [lanes, envs, terms].
        next_features: The features of the observations that the step led to, before any reset.
    """

    terms: jax.Array
    next_features: jax.Array


def iteration_key(seed: jax.Array, iteration: Any, purpose: Any) -> jax.Array:
    """Return a lane's random key for one purpose in one iteration. It depends on nothing but the three arguments.

    Iterations count from 1. Purpose 0 is sampling the replay buffer, 1 is the update, and 2 + j is the iteration's step
    j. In iteration 0, purpose 0 initialises the networks, and 1 starts the first episodes.
    """
    return fold_in(fold_in(stream_key(seed, Stream.TRAINING), iteration), purpose)


def env_keys(keys: jax.Array, envs: int) -> jax.Array:
    """Split each lane's key into one per environment, and return them with shape [lanes * envs]."""
    return jax.vmap(lambda key: jax.random.split(key, envs))(keys).ravel()


@stage(level=LIGHT_WORK_LEVEL)
def begin_step(
    interface: Interface, envs: int, schedule: Schedule, done: jax.Array, faults: jax.Array
) -> tuple[jax.Array, StepKeys, StepInputs, jax.Array]:
    """Prepare the step that follows `done` control steps.

    Return its number, its keys, the inputs of the physics, and an array of zeros that the groups fill with actions.
    """
    purposes = jnp.stack([done % schedule.rollout + 2, jnp.zeros_like(done), jnp.ones_like(done)], axis=1)
    purpose_keys = jax.vmap(jax.vmap(iteration_key, (None, None, 0)))(
        schedule.seed, done // schedule.rollout + 1, purposes
    )
    lane_keys = purpose_keys[:, 0]
    subkeys = jax.vmap(lambda key: jax.random.split(key, 3))(lane_keys).T
    physics_keys, reset_keys = key_data(jax.vmap(env_keys, (0, None))(subkeys[1:], envs))
    active, zero = schedule.running & (faults == Fault.OK), interface.actions.zero()
    step_inputs = StepInputs(jnp.repeat(active, envs), physics_keys, jnp.repeat(schedule.episode_limit, envs))
    actions = jnp.zeros((len(done), envs, *zero.shape), zero.dtype)
    return (
        done + 1,
        StepKeys(key_data(lane_keys), key_data(subkeys[0]), reset_keys, key_data(purpose_keys[:, 1:])),
        step_inputs,
        actions,
    )


@stage(level=LIGHT_WORK_LEVEL)
def observe(
    interface: Interface,
    width: int,
    program_set: ProgramSet,
    for_training: bool,
    program_indices: jax.Array,
    obs: jax.Array,
    past: PastArrays | None,
) -> jax.Array:
    """Run the observation programs, mapping [lanes * envs, raw size] to features [lanes, envs, width].

    The critics' features are included only `for_training`.
    """
    obs = by_lane(len(program_indices), obs)
    whole_obs = obs if for_training and any(hooks.critic_width for hooks in program_set.hooks) else None
    return observe_lanes(program_set, program_indices, obs[..., : interface.visible], width, past, whole_obs)


@stage(level=LIGHT_WORK_LEVEL)
def run_programs(
    interface: Interface,
    width: int,
    terms: int,
    observers: ProgramSet,
    rewards: ProgramSet,
    programs: ProgramData,
    schedule: Schedule,
    step_number: jax.Array,
    memory: jax.Array,
    past: PastArrays | None,
    actions: jax.Array,
    step_result: StepResult,
    active: jax.Array,
    obs: jax.Array,
) -> tuple[ProgramResults, jax.Array, PastArrays | None, jax.Array]:
    """Run each lane's reward program and observation program on a step.

    Return the step's `ProgramResults`, the reward program's next episode memory, the next past, and the features of
    `obs`. `obs` holds the observations after any reset, on which the policies act next. `actions` are their last
    outputs.
    """
    step_result, active, obs = by_lane(len(memory), (step_result, active, obs))
    transition, progress, both_pasts = step_result.transition, schedule.progress(step_number), None
    term_values, next_memory = reward_lanes(rewards, programs.reward, transition, memory, terms, progress)
    memory = jnp.where(step_result.ended[..., None], programs.memory[:, None], select(active, next_memory, memory))
    if past:
        extended = select(active, next_past(past, transition.obs, actions), past)
        past = select(step_result.ended, first_past(interface.actions, obs, past.obs.shape[2]), extended)
        both_pasts = jax.tree.map(lambda *x: jnp.concatenate(x, axis=1), extended, past)
    both_obs = jnp.concatenate([transition.next_obs, obs], axis=1).reshape(-1, interface.size)
    both_features = observe.function(interface, width, observers, True, programs.observer, both_obs, both_pasts)
    next_features, features = jnp.split(both_features, 2, axis=1)
    return ProgramResults(term_values, next_features), memory, past, features


@stage(0, 1, level=LIGHT_WORK_LEVEL)
def record(
    rollout_state: RolloutState,
    recent: Experience,
    step_number: jax.Array,
    running: jax.Array,
    weights: jax.Array,
    novelty: NoveltyData | None,
    features: jax.Array,
    actions: jax.Array,
    step_result: StepResult,
    results: ProgramResults,
    assistance: Assistance | None,
) -> tuple[RolloutState, Experience]:
    """Record a step, and return the new rollout state and ring buffer of `recent` steps.

    This weights the reward terms, marks faults, adds any novelty bonus, and updates the returns and metrics. The step
    is then written into `recent`, from which the learners read.
    """
    lanes, envs = rollout_state.episode_return.shape
    transition, ended, outcome, milestones = by_lane(lanes, step_result)
    learner_acted, unassisted, handoff = assistance or Assistance(
        *(jnp.full((lanes, envs), flag) for flag in (True, True, False))
    )
    reward = jnp.sum(results.terms * weights[:, None], axis=-1)
    faults = mark_nonfinite(rollout_state.faults, Fault.NONFINITE_OBSERVATION_PROGRAM, features)
    faults = mark_nonfinite(faults, Fault.NONFINITE_LEARNER, actions)
    faults = mark_nonfinite(faults, Fault.NONFINITE_SIMULATOR, transition.next_obs, outcome)
    faults = mark_nonfinite(faults, Fault.NONFINITE_REWARD_PROGRAM, results.terms, reward)
    faults = mark_nonfinite(faults, Fault.NONFINITE_OBSERVATION_PROGRAM, results.next_features)
    episode_return, visits = rollout_state.episode_return + reward, rollout_state.visits
    if novelty:
        visits, bonus = jax.vmap(count_visits)(novelty, visits, transition.next_obs, learner_acted & running[:, None])
        reward += bonus

    def sum_over_finished(x: jax.Array) -> jax.Array:
        return select(ended & unassisted, x, jnp.zeros_like(x)).sum(axis=1)

    metrics = rollout_state.metrics._replace(
        steps=rollout_state.metrics.steps + envs,
        source_steps=rollout_state.metrics.source_steps + jnp.sum(~learner_acted, axis=1),
        handoffs=rollout_state.metrics.handoffs + handoff.sum(axis=1),
        terms=rollout_state.metrics.terms + jnp.sum(results.terms * learner_acted[..., None], axis=1),
        episodes=rollout_state.metrics.episodes + sum_over_finished(ended),
        outcome=rollout_state.metrics.outcome + sum_over_finished(outcome),
        episode_return=rollout_state.metrics.episode_return + sum_over_finished(episode_return),
        length=rollout_state.metrics.length + sum_over_finished(transition.t + 1),
        milestones=rollout_state.metrics.milestones + sum_over_finished(milestones),
    )
    rollout_state = rollout_state._replace(
        episode_return=select(running, jnp.where(ended, 0.0, episode_return), rollout_state.episode_return),
        faults=jnp.where(running, faults, rollout_state.faults),
        metrics=select(running & (faults == Fault.OK), metrics, rollout_state.metrics),
        visits=visits,
    )
    step = Experience(features, actions, reward, results.next_features, transition.terminated, ended, learner_acted)
    ring_index = (step_number[0] - 1) % recent.reward.shape[1]
    return rollout_state, jax.tree.map(
        lambda ring, x: jax.lax.dynamic_update_index_in_dim(ring, x, ring_index, 1), recent, step
    )
