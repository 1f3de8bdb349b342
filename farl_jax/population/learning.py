"""The stages that run a learner: they initialise it, choose actions, sample its replay buffer and update it.

They see features and rewards, never a program or the physics. Each works on one group's rows, and uses `group.row` to
index the arrays that have a row for every lane of the population.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.random import wrap_key_data

from farl_jax.learners.experience import Experience, ReplayBatch, SplitFeatures, zero_batches, zero_experience
from farl_jax.learners.normalization import (
    RewardScale,
    RunningStatistics,
    init_reward_scale,
    init_statistics,
    normalize,
    reward_multiplier,
    update_reward_scale,
    update_statistics,
)
from farl_jax.population.acting import iteration_key
from farl_jax.population.batching import Batching, in_blocks, update_rows
from farl_jax.population.lane_data import GroupData, Schedule
from farl_jax.population.layout import GroupLayout
from farl_jax.population.metrics import Fault, mark_nonfinite
from farl_jax.population.policy import Policy
from farl_jax.population.replay import sample
from farl_jax.population.stages import stage
from farl_jax.tasks.batching import LIGHT_WORK_LEVEL, RUN_ONCE_LEVEL
from farl_jax.tasks.episodes import select
from farl_jax.tasks.interface import Interface


class GroupState(NamedTuple):
    """The training state of one group, with a row for each of its lanes.

    Attributes:
        state: The learner's state, as its `init` and `update` return it.
        obs_statistics: The running statistics that normalise the features.
        reward_scale: The size of the rewards so far, or None for an on-policy learner.
        replay: The replay buffer, of shape [replay_lanes, replay_rows, envs, ...], or None likewise.
        batches: The batches last sampled from it, of shape [lanes, updates, batch_size, ...], or None likewise.
    """

    state: Any
    obs_statistics: RunningStatistics
    reward_scale: RewardScale | None
    replay: Experience | None = None
    batches: ReplayBatch | None = None

    @property
    def policy(self) -> Policy:
        return Policy(self.state.actor, self.obs_statistics)


# The first three fields of `GroupState`, which are those that an update changes.
Learned = tuple[Any, RunningStatistics, RewardScale | None]


class UpdateStatus(NamedTuple):
    """The population-wide arrays that a group's update changes: the lanes' faults, and two fields of `Metrics`."""

    faults: jax.Array
    updates: jax.Array
    learner_metrics: jax.Array


@stage(level=RUN_ONCE_LEVEL)
def init_learners(interface: Interface, width: int, group: GroupData, seed: jax.Array) -> Learned:
    """Return the first learner state, observation statistics and reward scale of each of the group's lanes."""

    def init(lane: GroupData, seed: jax.Array) -> Learned:
        used = lane.width if lane.critic_width is None else lane.width + lane.critic_width
        example = _learner_inputs(lane, (jnp.arange(width) < used).astype(jnp.float32))
        state = lane.learner.init(iteration_key(seed, 0, 0), interface.actions, example)
        return state, init_statistics((width,)), init_reward_scale() if lane.learner.replay else None

    return jax.vmap(init)(group, seed[group.row])


@stage(level=LIGHT_WORK_LEVEL)
def init_replay(
    interface: Interface, width: int, layout: GroupLayout, group: GroupData
) -> tuple[Experience, ReplayBatch]:
    """Return the group's empty replay buffers, and arrays of zeros to hold the batches that are sampled from them."""
    replay = zero_experience(interface.actions, width, (layout.replay_lanes, layout.replay_rows, group.learner.envs))
    batches = zero_batches(interface.actions, width, (layout.lanes, layout.updates, group.learner.replay.batch_size))
    return replay, batches


@stage(3, level=LIGHT_WORK_LEVEL)
def act(
    interface: Interface,
    block: int | None,
    group: GroupData,
    policy: Policy,
    features: jax.Array,
    actions: jax.Array,
    step_number: jax.Array,
    keys: jax.Array,
) -> jax.Array:
    """Write the group's exploring actions into its rows of `actions`, which has shape [lanes, envs, ...].

    `step_number` counts from 1. An off-policy learner acts uniformly at random during its warm-up.
    """

    def explore(learner: Any, actor: Any, inputs: jax.Array, row: jax.Array) -> jax.Array:
        action = learner.act(actor, interface.actions, inputs, key := wrap_key_data(keys[row]))
        if learner.replay:
            warming_up = (step_number[0] - 1) * learner.envs < learner.replay.warmup
            return jnp.where(warming_up, interface.actions.sample(key, (len(inputs),)), action)
        return action

    return _write_actions(explore, block, group, policy, features, actions)


@stage(3, level=LIGHT_WORK_LEVEL)
def act_greedily(
    interface: Interface, block: int | None, group: GroupData, policy: Policy, features: jax.Array, actions: jax.Array
) -> jax.Array:
    """Write the group's deterministic actions into its rows of `actions`, which has shape [lanes, envs, ...]."""

    def greedy(learner: Any, actor: Any, inputs: jax.Array, row: jax.Array) -> jax.Array:
        return learner.greedy_action(actor, interface.actions, inputs)

    return _write_actions(greedy, block, group, policy, features, actions)


def _write_actions(
    choose: Callable[..., jax.Array],
    block: int | None,
    group: GroupData,
    policy: Policy,
    features: jax.Array,
    actions: jax.Array,
) -> jax.Array:
    """Write `choose(learner, actor, normalised features, row)` into `actions` for each of the group's lanes."""

    def block_actions(_: Any, is_real: jax.Array, group: GroupData, policy: Policy) -> jax.Array:
        inputs = jax.vmap(_policy_features)(group, jax.vmap(normalize)(policy.obs_statistics, features[group.row]))
        return jax.vmap(choose)(group.learner, policy.actor, inputs, group.row)

    group_actions = in_blocks(block, block_actions, actions[group.row], group.row < len(actions), group, policy)
    return actions.at[group.row].set(group_actions, mode="drop")


@stage(0, 1, level=LIGHT_WORK_LEVEL)
def sample_replay(
    replay: Experience, batches: ReplayBatch, group: GroupData, recent: Experience, done: jax.Array, keys: jax.Array
) -> tuple[Experience, ReplayBatch]:
    """Add the last rollout to each lane's replay buffer, and return the buffers and the batches for the next updates.

    This is a separate stage from `learn`, because the buffer's size changes from wave to wave and the learner's shapes
    do not.
    """
    (lanes, rows), batch_shape = replay.reward.shape[:2], batches.reward.shape[1:]
    group, written = jax.tree.map(lambda x: x[:lanes], group), done[0]
    rollout = group.learner.rollout
    steps = jax.vmap(lambda row: _last_steps(recent, row, written, rollout))(group.row)
    write_row = (written - rollout) % rows
    replay = jax.tree.map(lambda old, new: jax.lax.dynamic_update_slice_in_dim(old, new, write_row, 1), replay, steps)

    def draw(learner: Any, replay: Experience, key: jax.Array) -> ReplayBatch:
        count, settings = batch_shape[0] * batch_shape[1], learner.replay
        drawn = sample(replay, written, key, count, settings.n_step, learner.gamma, settings.recency)
        return jax.tree.map(lambda x: x.reshape(*batch_shape, *x.shape[1:]), drawn)

    drawn = jax.vmap(draw)(group.learner, replay, wrap_key_data(keys[group.row, 0]))
    return replay, jax.tree.map(lambda old, new: jax.lax.dynamic_update_slice_in_dim(old, new, 0, 0), batches, drawn)


@stage(0, 1)
def learn(
    interface: Interface,
    batching: Batching,
    learners: Learned,
    status: UpdateStatus,
    schedule: Schedule,
    batches: ReplayBatch | None,
    group: GroupData,
    recent: Experience,
    done: jax.Array,
    keys: jax.Array,
) -> tuple[Learned, UpdateStatus]:
    """Update each of the group's running lanes from the iteration that ended after `done` control steps.

    An on-policy learner learns from its last rollout in `recent`, and an off-policy one from `batches`. A lane whose
    update is not finite keeps its state, and gets a fault.
    """
    rollout = group.learner.rollout
    iteration = done[0] // rollout

    def update(lane_state: Any, lane: GroupData, batches: ReplayBatch | None) -> Any:
        learner, row = lane.learner, lane.row
        (old_state, old_statistics, reward_scale), status = lane_state
        steps = _last_steps(recent, row, done[0], rollout)
        features = steps.obs.reshape(-1, steps.obs.shape[-1])[:, : len(old_statistics.mean)]
        features = features if _feeds_critic(lane) else _policy_features(lane, features)
        obs_statistics = update_statistics(old_statistics, features, steps.valid.ravel())
        obs_statistics = select(learner.normalize_observations, obs_statistics, old_statistics)
        # An on-policy learner must see a rollout normalised as its policy saw it. Otherwise the log-probabilities that
        # it computes would not be those of the policy that acted.
        data, input_statistics = (steps, old_statistics) if batches is None else (batches, obs_statistics)
        obs, next_obs = (_learner_inputs(lane, normalize(input_statistics, x)) for x in (data.obs, data.next_obs))
        data = data._replace(obs=obs, next_obs=next_obs)
        if reward_scale is not None:
            reward_scale = update_reward_scale(reward_scale, steps.reward.ravel(), steps.valid.ravel())
            multiplier = jnp.where(learner.replay.normalize_rewards, reward_multiplier(reward_scale), 1)
            data = data._replace(reward=multiplier * data.reward)
        key, progress = wrap_key_data(keys[row, 1]), (iteration - 1) / schedule.iterations[row]
        ready = data.valid.any() & (done[0] * learner.envs >= (learner.replay.warmup if learner.replay else 0))
        state, learner_metrics = jax.lax.cond(
            ready,
            lambda: learner.update(old_state, interface.actions, data, key, progress),
            lambda: (old_state, jnp.zeros(len(learner.metric_names))),
        )
        fault = mark_nonfinite(status.faults, Fault.NONFINITE_OBSERVATION_PROGRAM, obs_statistics)
        fault = mark_nonfinite(fault, Fault.NONFINITE_LEARNER, learner_metrics, state.actor)
        learner_metrics = jnp.pad(learner_metrics, (0, len(status.learner_metrics) - len(learner_metrics)))
        updated = (
            (state, obs_statistics, reward_scale),
            UpdateStatus(fault, status.updates + ready, status.learner_metrics + learner_metrics),
        )
        return select(fault == Fault.OK, updated, (lane_state[0], status._replace(faults=fault)))

    active = (schedule.running & (status.faults == Fault.OK)).at[group.row].get(mode="fill", fill_value=False)
    group_rows = learners, jax.tree.map(lambda x: x[group.row], status)
    learners, group_status = update_rows(batching, update, active, group_rows, group, batches)
    return learners, jax.tree.map(lambda x, new: x.at[group.row].set(new, mode="drop"), status, group_status)


def _feeds_critic(lane: GroupData) -> bool:
    """Tell whether the lane's learner gets separate features for its critic."""
    return lane.critic_width is not None and lane.learner.takes_critic_features and lane.learner.accepts_padding()


def _first_features(x: jax.Array, count: jax.Array) -> jax.Array:
    """Return `x` with zeros from the index `count` of its last axis on."""
    return jnp.where(jax.lax.broadcasted_iota(int, x.shape, x.ndim - 1) < count, x, 0)


def _policy_features(lane: GroupData, x: jax.Array) -> jax.Array:
    """Return a lane's features, of shape [..., width], with zeros in place of the critic's."""
    return x if lane.critic_width is None else _first_features(x, lane.width)


def _learner_inputs(lane: GroupData, x: jax.Array) -> Any:
    """Return a lane's features as its learner's `init` and `update` take them.

    The critic's own features are moved to the front. A lane without any gives its critic the policy's.
    """
    policy_features = _policy_features(lane, x)
    if not _feeds_critic(lane):
        return policy_features
    own = _first_features(jnp.roll(x, -lane.width, axis=-1), lane.critic_width)
    return SplitFeatures(policy_features, jnp.where(lane.critic_width > 0, own, policy_features))


def _last_steps(recent: Experience, row: jax.Array, done: jax.Array, count: int) -> Experience:
    """Return one lane's last `count` steps, of shape [count, envs, ...]. `done` must be a multiple of `count`."""
    length = recent.reward.shape[1]
    if length % count:
        return jax.tree.map(lambda x: x[row, (done - count + jnp.arange(count)) % length], recent)
    # Here the steps cannot wrap around the ring buffer, so a slice works, which is faster than a gather.
    start = row, (done - count) % length
    return jax.tree.map(
        lambda x: jax.lax.dynamic_slice(x, start + (0,) * (x.ndim - 2), (1, count, *x.shape[2:]))[0], recent
    )
