"""The training step: every lane acts in one physics batch, and each group learns when its rollout is complete.

`Step` composes the stages, and is a pure function of the lanes' data and the carry. `train_chunk` compiles it as one
program. The host can instead call it on stages that are compiled apart, which new programs leave mostly as they are.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from farl_jax.learners.experience import Experience, zero_experience
from farl_jax.population import acting, learning, relaying
from farl_jax.population.acting import RolloutState, env_keys, iteration_key
from farl_jax.population.lane_data import LaneData, Schedule
from farl_jax.population.layout import Layout
from farl_jax.population.learning import GroupState, UpdateStatus
from farl_jax.population.metrics import zero_metrics
from farl_jax.population.novelty import CELLS
from farl_jax.population.policy import Policy
from farl_jax.population.simulation import Simulation, envs_to_initialise
from farl_jax.population.stages import Binder, inline, stage
from farl_jax.tasks.batching import LIGHT, ONCE
from farl_jax.tasks.task import LoadedTask


class TrainState(NamedTuple):
    """A population after `done` steps, a count that every row repeats. `recent` is a ring of each lane's last steps."""

    rollout: RolloutState
    groups: tuple[GroupState, ...]
    recent: Experience
    done: jax.Array
    learner_keys: jax.Array


class Step:
    """The stages for one layout and number of reward `terms`, and the order in which they run."""

    def __init__(self, layout: Layout, terms: int, bind: Binder) -> None:
        interface, width = layout.task.interface, layout.width
        self._layout, self._bind, self._simulation = layout, bind, Simulation.of(layout, bind)
        self._begin_step = bind(acting.begin_step, interface, layout.envs)
        self._acts = [bind(learning.act, interface, layout.block(group.lanes)) for group in layout.groups]
        self._act_as_source = bind(relaying.act_as_source, interface, layout.source_observers)
        self._hand_over = bind(relaying.hand_over, layout.task.definition.horizon, layout.readiness)
        self._run_programs = bind(acting.run_programs, interface, width, terms, layout.observers, layout.rewards)
        self._record = bind(acting.record)
        self._sample_replay = bind(learning.sample_replay)
        self._learn = bind(learning.learn, interface, layout.batching)

    def start(self, data: LaneData) -> TrainState:
        """Fresh networks and episodes."""
        layout, bind, interface = self._layout, self._bind, self._layout.task.interface
        keys, needed, control = bind(first_episodes, layout.task, layout.envs)(data.schedule, data.relay)
        env_state = self._simulation.init_envs(keys, needed)
        features = bind(acting.observe, interface, layout.width, layout.observers)(
            data.programs.observer, env_state.obs
        )
        carry = bind(zero_train_state, layout.task, layout.rollout, layout.envs, layout.width)(data._replace(groups=()))
        groups = []
        for shape, group in zip(layout.groups, data.groups, strict=True):
            learners = bind(learning.init_learners, interface, shape.width)(group, data.schedule.seed)
            replay = bind(learning.init_replay, interface, layout.width, shape)(group) if shape.updates else ()
            groups.append(GroupState(*learners, *replay))
        rollout_state = carry.rollout._replace(env_state=env_state, features=features, control=control)
        return carry._replace(rollout=rollout_state, groups=tuple(groups))

    def collect(self, data: LaneData, carry: TrainState, policies: Mapping[int, Policy]) -> TrainState:
        """Take one step in every environment. `policies` are by group; one with no running lane can be left out."""
        rollout_state, schedule = carry.rollout, data.schedule
        number, keys, step_inputs, actions = self._begin_step(schedule, carry.done, rollout_state.faults)
        for g in policies:
            actions = self._acts[g](data.groups[g], policies[g], rollout_state.features, actions, number, keys.policy)
        if data.relay:
            actions = self._act_as_source(
                data.relay, rollout_state.control, rollout_state.env_state.obs, keys.policy, actions
            )
        env_state, step_result = self._simulation.simulate(rollout_state.env_state, step_inputs, actions)
        relayed, assistance = (rollout_state.control, rollout_state.readiness_memory), None
        if data.relay:
            relayed, ended, assistance = self._hand_over(
                data.relay, schedule, relayed, number, keys.lane, step_result, step_inputs.active
            )
            step_result = step_result._replace(ended=ended)
        env_state = self._simulation.reset_envs(env_state, keys.reset, step_result.ended)
        results, memory, features = self._run_programs(
            data.programs, rollout_state.memory, step_result, step_inputs.active, env_state.obs
        )
        totals, recent = self._record(
            rollout_state._replace(env_state=None, features=None, memory=None, control=None, readiness_memory=None),  # type: ignore[arg-type]
            carry.recent,
            number,
            schedule.running,
            data.weights,
            data.novelty,
            rollout_state.features,
            actions,
            step_result,
            results,
            assistance,
        )
        rollout_state = totals._replace(
            env_state=env_state, features=features, memory=memory, control=relayed[0], readiness_memory=relayed[1]
        )
        return TrainState(rollout_state, carry.groups, recent, number, keys.learner)

    def learn(self, data: LaneData, carry: TrainState, g: int) -> TrainState:
        """Update group `g`, whose rollout has just been completed."""
        (state, obs_statistics, replay, batches), metrics = carry.groups[g], carry.rollout.metrics
        shared = data.groups[g], carry.recent, carry.done, carry.learner_keys
        if replay is not None:
            replay, batches = self._sample_replay(replay, batches, *shared)
        health = UpdateStatus(carry.rollout.faults, metrics.updates, metrics.learner_metrics)
        (state, obs_statistics), health = self._learn((state, obs_statistics), health, data.schedule, batches, *shared)
        metrics = metrics._replace(updates=health.updates, learner_metrics=health.learner_metrics)
        groups = (*carry.groups[:g], GroupState(state, obs_statistics, replay, batches), *carry.groups[g + 1 :])
        return carry._replace(rollout=carry.rollout._replace(faults=health.faults, metrics=metrics), groups=groups)


@stage(1, level=LIGHT)
def collect_steps(layout: Layout, data: LaneData, carry: TrainState, policies: Mapping[int, Policy]) -> TrainState:
    """Take the steps between two updates as one program, which has the physics and the programs but no learner."""
    step = Step(layout, data.weights.shape[1], inline)
    return jax.lax.fori_loop(0, layout.period, lambda _, carry: step.collect(data, carry, policies), carry)


@stage(1)
def train_chunk(layout: Layout, data: LaneData, carry: TrainState, steps: jax.Array) -> TrainState:
    """Train for `steps`, a multiple of the layout's period. It is data, so no depth compiles anew."""
    step = Step(layout, data.weights.shape[1], inline)

    def iterate(_: jax.Array, carry: TrainState) -> TrainState:
        policies = {g: own.policy for g, own in enumerate(carry.groups)}
        carry = jax.lax.fori_loop(0, layout.period, lambda _, carry: step.collect(data, carry, policies), carry)
        for g, group in enumerate(layout.groups):
            # A loop of one trip or none, since XLA may copy the whole carry through a conditional.
            trips = 1 if group.rollout == layout.period else (carry.done[0] % group.rollout == 0).astype(int)
            carry = jax.lax.fori_loop(0, trips, lambda _, carry, g=g: step.learn(data, carry, g), carry)
        return carry

    return jax.lax.fori_loop(0, steps[0] // layout.period, iterate, carry)


@stage(level=ONCE)
def first_episodes(task: LoadedTask, envs: int, schedule: Schedule, relay: Any) -> tuple[Any, Any, Any]:
    """Return each world's first key, whether it needs a first state, and who is in control of it in a relay."""
    keys = jax.vmap(iteration_key, (0, None, None))(schedule.seed, 0, 1)
    needed = envs_to_initialise(task, jnp.repeat(schedule.running, envs))
    control = relay and relaying.first_control(relay, keys, envs)
    return jax.random.key_data(env_keys(keys, envs)), needed, control


@stage(level=ONCE)
def zero_train_state(task: LoadedTask, rollout: int, envs: int, width: int, data: LaneData) -> TrainState:
    """The parts of the first carry that need no random draw. The others are None."""
    n = len(data.weights)
    missing: Any = None
    rollout_state = RolloutState(
        env_state=missing,
        features=missing,
        memory=jnp.repeat(data.programs.memory[:, None], envs, axis=1),
        episode_return=jnp.zeros((n, envs)),
        faults=jnp.zeros(n, jnp.int32),
        metrics=zero_metrics(data.weights.shape, len(task.definition.milestones)),
        visits=data.novelty and jnp.zeros((n, CELLS), jnp.int32),
        control=None,
        readiness_memory=data.relay and jnp.repeat(data.relay.memory[:, None], envs, axis=1),
    )
    recent, keys = zero_experience(task.interface.actions, width, (n, rollout, envs)), jax.random.key(0)
    return TrainState(rollout_state, (), recent, jnp.zeros(n, int), jnp.tile(jax.random.key_data(keys), (n, 2, 1)))
