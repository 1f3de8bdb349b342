"""Scores trained policies with the task's fixed evaluator.

Where possible, the episodes run in a batch of environments with the shape of a training population, so that the physics
is not compiled again. A row is one index of the population's lane axis, with `envs` environments. A lane with more
episodes than that takes several rows. `settings.capacity` gives the number of rows that has been compiled.
"""

import dataclasses
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.random import key_data, wrap_key_data

from farl_jax.designs.design import Lane
from farl_jax.designs.results import Score
from farl_jax.population import acting, hook_stages, learning
from farl_jax.population.lane_data import LaneData, Population, build_population
from farl_jax.population.layout import EngineSettings, Layout, ProgramLoader
from farl_jax.population.mesh import to_devices, to_host
from farl_jax.population.policy import Policy
from farl_jax.population.simulation import Simulation, StepInputs, envs_to_initialise
from farl_jax.population.stages import jit_separately, stage
from farl_jax.tasks.batching import LIGHT_WORK_LEVEL, RUN_ONCE_LEVEL
from farl_jax.tasks.dynamics import PRECISION
from farl_jax.tasks.early_ends import gainful_failures
from farl_jax.tasks.episodes import EnvState, Transition, diverged
from farl_jax.tasks.host_errors import raise_host_errors
from farl_jax.tasks.metrics import episode_values, limits_of
from farl_jax.tasks.rollouts import (
    OutcomeChanges,
    Rollouts,
    Stream,
    numbered_keys,
    recording_limit,
    roll_out_with_state,
    step_keys,
    stream_key,
)
from farl_jax.tasks.task import LoadedTask

# At most this many batches of episodes run one after another. More would take longer than compiling a larger batch.
_MAX_ROUNDS = 2


class EvaluationSpec(NamedTuple):
    """The episodes on which policies are scored. Every lane gets the same ones, so comparisons are paired.

    Attributes:
        seed: The seed from which the episodes are drawn.
        stream: The seed's random stream, which keeps training, selection and held-out episodes apart.
        episodes: The number of episodes per lane.
        recorded: How many of the first episodes have their transitions returned.
        sampled: Whether policies explore as in training. That is only for gathering evidence, never for ranking.
    """

    seed: int
    stream: Stream
    episodes: int
    recorded: int = 0
    sampled: bool = False


@raise_host_errors()
def score_policies(
    task: LoadedTask,
    lanes: Sequence[Lane],
    policies: Sequence[Policy],
    load_program: ProgramLoader,
    evaluation: EvaluationSpec,
    settings: EngineSettings,
) -> list[tuple[Score, Rollouts] | None]:
    """Return each lane's score and recorded episodes, or None for a lane with an episode that turned non-finite.

    The lanes must have the same number of environments, and their policies the same number of (padded) inputs.
    """
    envs = lanes[0].design.learner.envs
    capacity = settings.capacity.get(envs, 0)
    if len(lanes) * math.ceil(evaluation.episodes / envs) > _MAX_ROUNDS * capacity:
        # Use one batch of a new shape, which has an environment for every episode of every lane.
        envs, capacity, settings = evaluation.episodes, len(lanes), dataclasses.replace(settings, capacity={})
    lanes = [
        Lane(dataclasses.replace(design, relay=None).with_hyperparameters({"envs": envs}), seed)
        for design, seed in lanes
    ]
    episode_numbers = np.arange(math.ceil(evaluation.episodes / envs) * envs).reshape(-1, envs)
    rows, episodes = [(i, row) for i in range(len(lanes)) for row in episode_numbers], list[Rollouts]()
    for first in range(0, len(rows), capacity):
        lane_indices, episodes_by_row = zip(*rows[first : first + capacity], strict=True)
        # Nothing is trained, so the training length of 1 is unused, there are no relays, and each stage runs alone.
        population = build_population(
            task, [lanes[i] for i in lane_indices], 1, load_program, {}, dataclasses.replace(settings, fusion="none")
        )
        episodes += _run_episodes(
            population, [policies[i] for i in lane_indices], np.concatenate(episodes_by_row), evaluation
        )
    per_lane = evaluation.episodes
    return [
        _score_episodes(task, episodes[first : first + per_lane], evaluation.recorded)
        for first in range(0, len(episodes), per_lane)
    ]


def mean_outcomes(
    layout: Layout, data: LaneData, policies: Sequence[Policy], key: jax.Array, episodes: int
) -> jax.Array:
    """Return the mean outcome of each lane on one device, or NaN for a lane with an episode that turned non-finite.

    This is a pure function, so it can be jitted. `policies` has one batched policy per group. The episodes are the same
    that `score_policies` runs for the random stream with this `key`.
    """
    task, interface = layout.task, layout.task.interface

    def first_past(obs: jax.Array) -> Any:
        return hook_stages.start_past.function(interface, episodes, layout.past_rows, obs) if layout.past_rows else None

    def act(past: Any, obs: jax.Array, keys: jax.Array) -> tuple[Any, jax.Array]:
        observer = data.programs.observer
        features = acting.observe.function(interface, layout.width, layout.observers, False, observer, obs, past)
        zero = interface.actions.zero()
        actions = jnp.zeros((layout.lanes, episodes, *zero.shape), zero.dtype)
        for group, policy in zip(data.groups, policies, strict=True):
            actions = learning.act_greedily.function(interface, None, group, policy, features, actions)
        transformed = hook_stages.transform.function(interface, layout.observers, observer, actions, obs, past)
        return past and hook_stages.extend_past.function(past, obs, actions), transformed.reshape(-1, *zero.shape)

    keys, used = jnp.tile(numbered_keys(key, episodes), layout.lanes), jnp.repeat(data.schedule.running, episodes)
    with jax.default_matmul_precision(PRECISION):
        rollouts = roll_out_with_state(task, first_past, act, keys, used, np.arange(0))
    return jnp.where(rollouts.diverged, jnp.nan, rollouts.outcome).reshape(layout.lanes, episodes).mean(axis=1)


def _score_episodes(task: LoadedTask, episodes: list[Rollouts], recorded: int) -> tuple[Score, Rollouts] | None:
    """Combine one lane's episodes into its score and its first `recorded` rollouts, or return None if one diverged."""
    totals = jax.tree.map(lambda *x: np.stack(x), *(episode._replace(steps=None) for episode in episodes))  # type: ignore[arg-type]
    if totals.diverged.any():
        return None

    def stack(*steps: np.ndarray) -> np.ndarray:
        padded = np.zeros((len(steps), max(map(len, steps)), *steps[0].shape[1:]), steps[0].dtype)
        for row, x in zip(padded, steps, strict=True):
            row[: len(x)] = x
        return padded

    steps = jax.tree.map(stack, *(episode.steps for episode in episodes[:recorded])) if recorded else None
    failures = gainful_failures(task.definition, totals)  # The episodes whose outcome rose by failing early.
    score = dataclasses.replace(score_of(task, totals), gainful_failures=failures)
    return score, jax.tree.map(lambda x: x[:recorded], totals)._replace(steps=steps)


def score_of(task: LoadedTask, totals: Rollouts) -> Score:
    """Return the score of a batch of episodes, none of which has diverged."""
    milestone_flags = dict(zip(task.definition.milestones, totals.milestones.T.tolist(), strict=True))
    metrics = {
        name: [None if math.isnan(value) else value for value in totals.metrics[:, i].tolist()]
        for i, name in enumerate(task.definition.metrics)
    }
    limits = limits_of(task.definition.metrics)
    return Score(totals.outcome.tolist(), milestone_flags, int(totals.length.sum()), [], metrics, limits)


def _run_episodes(
    population: Population, policies: list[Policy], numbers: np.ndarray, evaluation: EvaluationSpec
) -> list[Rollouts]:
    """Run episode `numbers[i]` of the evaluation in environment i, with one policy per row of the population.

    Return one `Rollouts` without a batch axis per episode. A number of `evaluation.episodes` or more marks padding,
    which is left out.
    """
    (layout, data, members), interface = population, population.layout.task.interface
    mesh, bind, total_envs = layout.mesh, jit_separately(layout.mesh), layout.rows * layout.envs
    numbers = np.pad(numbers, (0, total_envs - len(numbers)), constant_values=evaluation.episodes)
    used, recorded = numbers < evaluation.episodes, numbers < min(evaluation.recorded, evaluation.episodes)

    def group_policy(rows: dict[int, int], size: int) -> Policy:
        """Stack a group's policies into `size` rows. Padding rows get a copy of the first."""
        by_group_row = {j: policies[row] for row, j in rows.items()}
        return jax.tree.map(lambda *x: np.stack(x), *(by_group_row.get(j, policies[min(rows)]) for j in range(size)))

    groups = [
        to_devices(mesh, len(group.row), (group, group_policy(rows, len(group.row))))
        for group, rows in zip(data.groups, members, strict=True)
    ]
    zero, seeds = np.asarray(interface.actions.zero()), np.full(total_envs, evaluation.seed, np.uint32)
    host_inputs = seeds, np.full(total_envs, int(evaluation.stream)), numbers, envs_to_initialise(layout.task, used)
    *key_inputs, needed = to_devices(mesh, layout.rows, host_inputs)
    actions = np.zeros((layout.rows, layout.envs, *zero.shape), zero.dtype)
    # `after_warmup` is a step number past any warm-up, so that sampled actions come from the policy.
    after_warmup, status = np.full(layout.rows, 2**31 // layout.envs - 1), (used, np.zeros_like(used))
    observer, actions, after_warmup, status, ended = to_devices(
        mesh, layout.rows, (data.programs.observer, actions, after_warmup, status, np.zeros_like(used))
    )
    simulation, keys = Simulation.of(layout, bind), bind(episode_keys)(*key_inputs)
    width = max(len(policy.obs_statistics.mean) for policy in policies)
    observe = bind(acting.observe, interface, width, layout.observers, False)
    transform, extend_past = bind(hook_stages.transform, interface, layout.observers), bind(hook_stages.extend_past)
    act_stage, follow = learning.act if evaluation.sampled else learning.act_greedily, bind(follow_episodes)
    acts = [bind(act_stage, interface, layout.block(group.lanes)) for group in layout.groups]
    env_state, limit = simulation.init_envs(keys, needed), recording_limit(layout.task)
    start_past = bind(hook_stages.start_past, interface, layout.envs, layout.past_rows)
    past = start_past(env_state.obs) if layout.past_rows else None
    # `changes` tracks how single steps change each outcome, which shows whether an early end was a gain.
    steps, changes = list[tuple[np.ndarray, Transition]](), OutcomeChanges.start(total_envs)
    running, outcome = np.zeros_like(used), np.zeros(total_envs)
    for t in itertools.count():
        status, step_inputs, policy_keys = follow(status, keys, env_state._replace(physics=None), ended, actions)  # type: ignore[arg-type]
        stepped, before = running, outcome
        running, outcome = to_host(mesh, layout.rows, (step_inputs.active, env_state.outcome))
        changes = changes.updated(layout.task, t - 1, stepped, before, outcome)
        if not running.any():
            break
        features = observe(observer, env_state.obs, past)
        for act, (group, policy) in zip(acts, groups, strict=True):
            actions = act(group, policy, features, actions, *(after_warmup, policy_keys) * evaluation.sampled)
        outputs, actions = actions, transform(observer, actions, env_state.obs, past) if layout.transforms else actions
        past = past and extend_past(past, env_state.obs, outputs)
        env_state, (transition, ended, *_) = simulation.simulate(env_state, step_inputs, actions)
        if t < limit and (envs := np.flatnonzero(running & recorded)).size:
            steps.append((envs, jax.tree.map(operator.itemgetter(envs), to_host(mesh, layout.rows, transition))))
    totals = to_host(mesh, layout.rows, Rollouts(env_state.t, env_state.outcome, env_state.milestones, status[1], None))  # type: ignore[arg-type]
    metrics = episode_values(layout.task.definition.metrics, to_host(mesh, layout.rows, env_state.metrics))
    totals, by_env = totals._replace(changes=changes, metrics=jax.device_get(metrics)), _steps_by_env(steps)
    return [
        jax.tree.map(operator.itemgetter(i), totals)._replace(steps=by_env.get(int(i))) for i in np.flatnonzero(used)
    ]


def _steps_by_env(steps: list[tuple[np.ndarray, Transition]]) -> dict[int, Transition]:
    """Regroup recorded steps, each a pair of environment indices and their transitions, into one episode per index."""
    if not steps:
        return {}
    envs, transitions = jax.tree.map(lambda *x: np.concatenate(x), *steps)
    return {i: jax.tree.map(operator.itemgetter(np.flatnonzero(envs == i)), transitions) for i in np.unique(envs)}


@stage(level=RUN_ONCE_LEVEL)
def episode_keys(seeds: jax.Array, streams: jax.Array, numbers: jax.Array) -> jax.Array:
    """Return the raw key data of each environment's episode, from its seed, random stream and episode number."""
    return key_data(jax.vmap(jax.random.fold_in)(jax.vmap(stream_key)(seeds, streams), numbers))


@stage(level=LIGHT_WORK_LEVEL)
def follow_episodes(
    status: tuple[jax.Array, jax.Array], keys: jax.Array, env_state: EnvState, ended: jax.Array, actions: jax.Array
) -> tuple[tuple[jax.Array, jax.Array], StepInputs, jax.Array]:
    """Update which episodes are running and which have failed, and prepare the next step.

    `status` is the pair of masks (running, failed), each with an entry per environment. Return the new pair, the inputs
    of the next physics step, and each lane's key for sampling actions.
    """
    running, failed = status
    failed |= running & (diverged(env_state) | ~jnp.isfinite(actions).reshape(len(running), -1).all(axis=1))
    running &= ~ended & ~failed
    current_keys = key_data(step_keys(wrap_key_data(keys), env_state.t.max()))
    return (
        (running, failed),
        StepInputs(running, current_keys[:, 1], jnp.zeros_like(env_state.t)),  # An episode limit of 0 means none.
        current_keys[:: actions.shape[1], 0],
    )
