"""The stages that contain a learner. They see features and rewards, never a program or the physics.

Each works on one group's rows, and reaches the arrays that all groups share through `group.row`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.random import wrap_key_data

from farl_jax.learners.experience import Experience, ReplayBatch, zero_batches, zero_experience
from farl_jax.learners.normalization import RunningStatistics, init_statistics, normalize, update_statistics
from farl_jax.population.acting import iteration_key
from farl_jax.population.batching import Batching, in_blocks, update_rows
from farl_jax.population.lane_data import GroupData, Schedule
from farl_jax.population.layout import GroupLayout
from farl_jax.population.metrics import Fault, mark
from farl_jax.population.policy import Policy
from farl_jax.population.replay import sample
from farl_jax.population.stages import stage
from farl_jax.tasks.batching import LIGHT, ONCE
from farl_jax.tasks.episodes import select
from farl_jax.tasks.interface import Interface


class GroupState(NamedTuple):
    """A group's state. Off-policy learners also have a `replay`, and the `batches` that were last drawn from it."""

    state: Any
    obs_statistics: RunningStatistics
    replay: Experience | None = None
    batches: ReplayBatch | None = None

    @property
    def policy(self) -> Policy:
        return Policy(self.state.actor, self.obs_statistics)


class UpdateStatus(NamedTuple):
    """What an update changes among the arrays that all groups share: faults, and two entries of the tally."""

    faults: jax.Array
    updates: jax.Array
    learner_metrics: jax.Array


@stage(level=ONCE)
def init_learners(interface: Interface, width: int, group: GroupData, seed: jax.Array) -> tuple[Any, RunningStatistics]:
    def init(own: GroupData, seed: jax.Array) -> tuple[Any, RunningStatistics]:
        example = (jnp.arange(width) < own.width).astype(jnp.float32)
        return own.learner.init(iteration_key(seed, 0, 0), interface.actions, example), init_statistics((width,))

    return jax.vmap(init)(group, seed[group.row])


@stage(level=LIGHT)
def init_replay(
    interface: Interface, width: int, layout: GroupLayout, group: GroupData
) -> tuple[Experience, ReplayBatch]:
    replay = zero_experience(interface.actions, width, (layout.replay_lanes, layout.replay_rows, group.learner.envs))
    batches = zero_batches(interface.actions, width, (layout.lanes, layout.updates, group.learner.replay.batch_size))
    return replay, batches


@stage(3, level=LIGHT)
def act(
    interface: Interface,
    block: int | None,
    group: GroupData,
    policy: Policy,
    features: jax.Array,
    actions: jax.Array,
    number: jax.Array,
    keys: jax.Array,
) -> jax.Array:
    """Write the group's exploring actions for step `number` into `actions`."""

    def explore(learner: Any, actor: Any, inputs: jax.Array, row: jax.Array) -> jax.Array:
        action = learner.act(actor, interface.actions, inputs, key := wrap_key_data(keys[row]))
        if learner.replay:
            warming_up = (number[0] - 1) * learner.envs < learner.replay.warmup
            return jnp.where(warming_up, interface.actions.sample(key, (len(inputs),)), action)
        return action

    return _with_actions(explore, block, group, policy, features, actions)


@stage(3, level=LIGHT)
def act_greedily(
    interface: Interface, block: int | None, group: GroupData, policy: Policy, features: jax.Array, actions: jax.Array
) -> jax.Array:
    """Write the group's deterministic actions into `actions`."""

    def mode(learner: Any, actor: Any, inputs: jax.Array, row: jax.Array) -> jax.Array:
        return learner.greedy_action(actor, interface.actions, inputs)

    return _with_actions(mode, block, group, policy, features, actions)


def _with_actions(
    choose: Callable[..., jax.Array],
    block: int | None,
    group: GroupData,
    policy: Policy,
    features: jax.Array,
    actions: jax.Array,
) -> jax.Array:
    def of_lanes(_: Any, real: jax.Array, group: GroupData, policy: Policy) -> jax.Array:
        inputs = jax.vmap(normalize)(policy.obs_statistics, features[group.row])
        return jax.vmap(choose)(group.learner, policy.actor, inputs, group.row)

    own = in_blocks(block, of_lanes, actions[group.row], group.row < len(actions), group, policy)
    return actions.at[group.row].set(own, mode="drop")


@stage(0, 1, level=LIGHT)
def sample_replay(
    replay: Experience, batches: ReplayBatch, group: GroupData, recent: Experience, done: jax.Array, keys: jax.Array
) -> tuple[Experience, ReplayBatch]:
    """Add the last rollout to the replay, and draw the batches of the next updates.

    This is apart from `learn` because the replay's size changes from wave to wave, and the learner's shapes do not.
    """
    (lanes, rows), shape = replay.reward.shape[:2], batches.reward.shape[1:]
    group, written = jax.tree.map(lambda x: x[:lanes], group), done[0]
    rollout = group.learner.rollout
    steps = jax.vmap(lambda row: _last_steps(recent, row, written, rollout))(group.row)
    first = (written - rollout) % rows
    replay = jax.tree.map(lambda old, new: jax.lax.dynamic_update_slice_in_dim(old, new, first, 1), replay, steps)

    def draw(learner: Any, replay: Experience, key: jax.Array) -> ReplayBatch:
        drawn = sample(replay, written, key, shape[0] * shape[1], learner.replay.n_step, learner.gamma)
        return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), drawn)

    drawn = jax.vmap(draw)(group.learner, replay, wrap_key_data(keys[group.row, 0]))
    return replay, jax.tree.map(lambda old, new: jax.lax.dynamic_update_slice_in_dim(old, new, 0, 0), batches, drawn)


@stage(0, 1)
def learn(
    interface: Interface,
    batching: Batching,
    learners: tuple[Any, RunningStatistics],
    health: UpdateStatus,
    schedule: Schedule,
    batches: ReplayBatch | None,
    group: GroupData,
    recent: Experience,
    done: jax.Array,
    keys: jax.Array,
) -> tuple[tuple[Any, RunningStatistics], UpdateStatus]:
    """Update each of the group's running lanes from the iteration that ended after `done` steps.

    A lane whose update is not finite keeps its state, and gets a fault.
    """
    rollout = group.learner.rollout
    iteration = done[0] // rollout

    def update(rows: Any, learner: Any, row: jax.Array, batches: ReplayBatch | None) -> Any:
        (before, old_statistics), health = rows
        steps = _last_steps(recent, row, done[0], rollout)
        seen = steps.obs.reshape(-1, steps.obs.shape[-1])[:, : len(old_statistics.mean)]
        obs_statistics = update_statistics(old_statistics, seen, steps.valid.ravel())
        obs_statistics = select(learner.normalize_observations, obs_statistics, old_statistics)
        # An on-policy learner must see a rollout scaled as its policy saw it. Otherwise the log-probabilities that it
        # computes would not be those of the policy that acted.
        data, scale = (steps, old_statistics) if batches is None else (batches, obs_statistics)
        data = data._replace(obs=normalize(scale, data.obs), next_obs=normalize(scale, data.next_obs))
        key, progress = wrap_key_data(keys[row, 1]), (iteration - 1) / schedule.iterations[row]
        ready = data.valid.any() & (done[0] * learner.envs >= (learner.replay.warmup if learner.replay else 0))
        state, statistics = jax.lax.cond(
            ready,
            lambda: learner.update(before, interface.actions, data, key, progress),
            lambda: (before, jnp.zeros(len(learner.metric_names))),
        )
        fault = mark(health.faults, Fault.NONFINITE_OBSERVATION_PROGRAM, obs_statistics)
        fault = mark(fault, Fault.NONFINITE_LEARNER, statistics, state.actor)
        statistics = jnp.pad(statistics, (0, len(health.learner_metrics) - len(statistics)))
        learned = (
            (state, obs_statistics),
            UpdateStatus(fault, health.updates + ready, health.learner_metrics + statistics),
        )
        return select(fault == Fault.OK, learned, ((before, old_statistics), health._replace(faults=fault)))

    sound = (schedule.running & (health.faults == Fault.OK)).at[group.row].get(mode="fill", fill_value=False)
    rows = learners, jax.tree.map(lambda x: x[group.row], health)
    learners, own = update_rows(batching, update, sound, rows, group.learner, group.row, batches)
    return learners, jax.tree.map(lambda x, new: x.at[group.row].set(new, mode="drop"), health, own)


def _last_steps(recent: Experience, row: jax.Array, done: jax.Array, count: int) -> Experience:
    """One lane's last `count` steps, as [time, environment], when `done` is a multiple of `count`."""
    length = recent.reward.shape[1]
    if length % count:
        return jax.tree.map(lambda x: x[row, (done - count + jnp.arange(count)) % length], recent)
    start = row, (done - count) % length  # they do not wrap around the ring, and a slice is faster than a gather
    return jax.tree.map(
        lambda x: jax.lax.dynamic_slice(x, start + (0,) * (x.ndim - 2), (1, count, *x.shape[2:]))[0], recent
    )
