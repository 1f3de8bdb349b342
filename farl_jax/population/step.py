"""Defines the training step: every lane acts in one physics batch, and each group learns when its rollout is complete.

`Step` composes the stages into pure functions of the lanes' data and the training state. `training.py` runs it in one
of three ways. `train_chunk` compiles everything as one program, and `collect_steps` compiles the steps between two
updates. Or the host calls stages that are compiled separately, most of which are reused when the programs change.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from farl_jax.learners.experience import Experience, zero_experience
from farl_jax.population import acting, hook_stages, learning, relay_stages
from farl_jax.population.acting import RolloutState, env_keys, iteration_key
from farl_jax.population.best_episodes import empty_pools, keep_best
from farl_jax.population.lane_data import LaneData, Schedule
from farl_jax.population.layout import Layout
from farl_jax.population.learning import GroupState, UpdateStatus
from farl_jax.population.metrics import zero_metrics
from farl_jax.population.novelty import CELLS
from farl_jax.population.policy import Policy
from farl_jax.population.simulation import Simulation, envs_to_initialise
from farl_jax.population.stages import Binder, inline, stage
from farl_jax.population.starts import reset_from_pool
from farl_jax.tasks.batching import LIGHT_WORK_LEVEL, RUN_ONCE_LEVEL
from farl_jax.tasks.episodes import EnvState
from farl_jax.tasks.task import LoadedTask

# The fields of `RolloutState` that `acting.record` does not get, so that their shapes do not compile it again.
_NOT_RECORDED = ("env_state", "features", "memory", "control", "readiness_memory", "best", "past")


class TrainState(NamedTuple):
    """Everything about a population that changes during training.

    Attributes:
        rollout: The environments and all else that changes with every step.
        groups: Each group's learner states and replay buffers.
        recent: A ring buffer of each lane's latest steps, of shape [lanes, layout.rollout, envs, ...].
        done: The number of control steps taken so far, repeated for every lane. A control step advances every
            environment once.
        learner_keys: The raw data of two keys per lane, for the current iteration's replay sampling and update.
    """

    rollout: RolloutState
    groups: tuple[GroupState, ...]
    recent: Experience
    done: jax.Array
    learner_keys: jax.Array


class Step:
    """The stages of the training step, bound to one layout, and the order in which they run.

    `terms` is the padded number of reward terms. `bind` decides whether the stages are jitted separately or inlined.
    """

    def __init__(self, layout: Layout, terms: int, bind: Binder) -> None:
        interface, width = layout.task.interface, layout.width
        self._layout, self._bind, self._simulation = layout, bind, Simulation.of(layout, bind)
        self._begin_step = bind(acting.begin_step, interface, layout.envs)
        self._acts = [bind(learning.act, interface, layout.block(group.lanes)) for group in layout.groups]
        self._act_as_source = bind(relay_stages.act_as_source, interface, layout.source_observers)
        self._hand_over = bind(relay_stages.hand_over, layout.task.definition.horizon, layout.readiness)
        self._run_programs = bind(acting.run_programs, interface, width, terms, layout.observers, layout.rewards)
        self._transform = bind(hook_stages.transform, interface, layout.observers)
        self._transform_as_source = bind(hook_stages.transform, interface, layout.source_observers)
        self._end_episodes = bind(hook_stages.end_episodes, layout.rewards)
        self._record, self._keep_best = bind(acting.record), bind(keep_best)
        self._has_ends = any(hooks.end_episode for hooks in layout.rewards.hooks)
        self._sample_replay = bind(learning.sample_replay)
        self._learn = bind(learning.learn, interface, layout.batching)

    def start(self, data: LaneData) -> TrainState:
        """Return the first training state, with new networks, empty replay buffers and new episodes."""
        layout, bind, interface = self._layout, self._bind, self._layout.task.interface
        keys, needed, control = bind(first_episodes, layout.task, layout.envs)(data.schedule, data.relay)
        env_state = self._reset(data, self._simulation.zero_env_state(keys, needed), keys, needed)
        start_past = bind(hook_stages.start_past, interface, layout.envs, layout.past_rows)
        past = start_past(env_state.obs) if layout.past_rows else None
        observe = bind(acting.observe, interface, layout.width, layout.observers, True)
        features = observe(data.programs.observer, env_state.obs, past)
        sizes = layout.rollout, layout.envs, layout.width
        state = bind(zero_train_state, layout.task, *sizes, layout.keeps_best)(data._replace(groups=()))
        groups = []
        for shape, group in zip(layout.groups, data.groups, strict=True):
            learners = bind(learning.init_learners, interface, shape.width)(group, data.schedule.seed)
            replay = bind(learning.init_replay, interface, layout.width, shape)(group) if shape.updates else ()
            groups.append(GroupState(*learners, *replay))
        rollout_state = state.rollout._replace(env_state=env_state, features=features, control=control, past=past)
        return state._replace(rollout=rollout_state, groups=tuple(groups))

    def collect(self, data: LaneData, state: TrainState, policies: Mapping[int, Policy]) -> TrainState:
        """Take one step in every environment, and record it.

        `policies` maps a group's index to its policies. A group with no running lane can be left out.
        """
        rollout_state, schedule = state.rollout, data.schedule
        step_number, keys, step_inputs, actions = self._begin_step(schedule, state.done, rollout_state.faults)
        for g in policies:
            actions = self._acts[g](
                data.groups[g], policies[g], rollout_state.features, actions, step_number, keys.policy
            )
        if data.relay:
            actions = self._act_as_source(
                data.relay, rollout_state.control, rollout_state.env_state.obs, rollout_state.past, keys.policy, actions
            )
        task_actions = actions
        if self._layout.transforms:
            task_actions = self._transformed(data, rollout_state, actions)
            faults = self._bind(hook_stages.blame_transforms)(
                rollout_state.faults, schedule.running, actions, task_actions
            )
            rollout_state = rollout_state._replace(faults=faults)
        env_state, step_result = self._simulation.simulate(rollout_state.env_state, step_inputs, task_actions)
        # A design's own end to an episode is a termination for its learner, but not in what its reward reads.
        terminated = step_result.transition.terminated
        if self._has_ends:
            ended, terminated = self._end_episodes(
                data.programs, schedule, step_number, rollout_state.memory, step_result, step_inputs.active
            )
            step_result = step_result._replace(ended=ended)
        best = rollout_state.best and self._keep_best(rollout_state.best, step_result, step_inputs.active)
        relay_state, assistance = (rollout_state.control, rollout_state.readiness_memory), None
        if data.relay:
            relay_state, ended, assistance = self._hand_over(
                data.relay, schedule, relay_state, step_number, keys.lane, step_result, step_inputs.active
            )
            step_result = step_result._replace(ended=ended)
        env_state = self._reset(data, env_state, keys.reset, step_result.ended)
        program_results, memory, past, features = self._run_programs(
            data.programs,
            schedule,
            step_number,
            rollout_state.memory,
            rollout_state.past,
            actions,
            step_result,
            step_inputs.active,
            env_state.obs,
        )
        recorded_state, recent = self._record(
            rollout_state._replace(**dict.fromkeys(_NOT_RECORDED)),  # type: ignore[arg-type]
            state.recent,
            step_number,
            schedule.running,
            data.weights,
            data.novelty,
            rollout_state.features,
            actions,
            step_result._replace(transition=step_result.transition._replace(terminated=terminated)),
            program_results,
            assistance,
        )
        rollout_state = recorded_state._replace(
            env_state=env_state,
            features=features,
            memory=memory,
            control=relay_state[0],
            readiness_memory=relay_state[1],
            best=best,
            past=past,
        )
        return TrainState(rollout_state, state.groups, recent, step_number, keys.learner)

    def _reset(self, data: LaneData, env_state: EnvState, keys: jax.Array, ended: jax.Array) -> EnvState:
        """Start a new episode in each environment where `ended` is true."""
        if data.starts:
            return self._bind(reset_from_pool, self._layout.task)(data.starts, env_state, keys, ended)
        return self._simulation.reset_envs(env_state, keys, ended)

    def _transformed(self, data: LaneData, rollout_state: RolloutState, outputs: jax.Array) -> jax.Array:
        """Return the actions that the policies' outputs stand for. A relay's source policy has its own transform."""
        inputs = outputs, rollout_state.env_state.obs, rollout_state.past
        actions = self._transform(data.programs.observer, *inputs)
        if not data.relay:
            return actions
        source_actions = self._transform_as_source(data.relay.observer, *inputs)
        return self._bind(hook_stages.take_source_actions)(rollout_state.control.attempt, actions, source_actions)

    def learn(self, data: LaneData, state: TrainState, group_index: int) -> TrainState:
        """Update the learners of one group, whose rollout has just been completed."""
        (*learned, replay, batches), metrics = state.groups[group_index], state.rollout.metrics
        common_args = data.groups[group_index], state.recent, state.done, state.learner_keys
        if replay is not None:
            replay, batches = self._sample_replay(replay, batches, *common_args)
        status = UpdateStatus(state.rollout.faults, metrics.updates, metrics.learner_metrics)
        learned, status = self._learn(tuple(learned), status, data.schedule, batches, *common_args)
        metrics = metrics._replace(updates=status.updates, learner_metrics=status.learner_metrics)
        groups = (
            *state.groups[:group_index],
            GroupState._make((*learned, replay, batches)),
            *state.groups[group_index + 1 :],
        )
        return state._replace(rollout=state.rollout._replace(faults=status.faults, metrics=metrics), groups=groups)


@stage(1, level=LIGHT_WORK_LEVEL)
def collect_steps(layout: Layout, data: LaneData, state: TrainState, policies: Mapping[int, Policy]) -> TrainState:
    """Take the `layout.period` steps between two updates as one compiled program."""
    step = Step(layout, data.weights.shape[1], inline)
    return jax.lax.fori_loop(0, layout.period, lambda _, state: step.collect(data, state, policies), state)


@stage(1)
def train_chunk(layout: Layout, data: LaneData, state: TrainState, steps: jax.Array) -> TrainState:
    """Train for `steps` control steps as one compiled program.

    `steps` repeats the count for every lane, and must be a multiple of `layout.period`. It is traced, so another count
    does not compile the program again.
    """
    step = Step(layout, data.weights.shape[1], inline)

    def iterate(_: jax.Array, state: TrainState) -> TrainState:
        policies = {g: group_state.policy for g, group_state in enumerate(state.groups)}
        state = jax.lax.fori_loop(0, layout.period, lambda _, state: step.collect(data, state, policies), state)
        for g, group in enumerate(layout.groups):
            # This loop runs once or not at all. With a conditional instead, XLA may copy the whole training state.
            trips = 1 if group.rollout == layout.period else (state.done[0] % group.rollout == 0).astype(int)
            state = jax.lax.fori_loop(0, trips, lambda _, state, g=g: step.learn(data, state, g), state)
        return state

    return jax.lax.fori_loop(0, steps[0] // layout.period, iterate, state)


@stage(level=RUN_ONCE_LEVEL)
def first_episodes(task: LoadedTask, envs: int, schedule: Schedule, relay: Any) -> tuple[Any, Any, Any]:
    """Return each environment's first reset key, whether it needs a first state, and its relay `Control` if any."""
    keys = jax.vmap(iteration_key, (0, None, None))(schedule.seed, 0, 1)
    needed = envs_to_initialise(task, jnp.repeat(schedule.running, envs))
    control = relay and relay_stages.first_control(relay, keys, envs)
    return jax.random.key_data(env_keys(keys, envs)), needed, control


@stage(level=RUN_ONCE_LEVEL)
def zero_train_state(
    task: LoadedTask, rollout: int, envs: int, width: int, keeps_best: bool, data: LaneData
) -> TrainState:
    """Return the parts of the first training state that need no random numbers. `Step.start` fills in the others."""
    lanes = len(data.weights)
    missing: Any = None
    rollout_state = RolloutState(
        env_state=missing,
        features=missing,
        memory=jnp.repeat(data.programs.memory[:, None], envs, axis=1),
        episode_return=jnp.zeros((lanes, envs)),
        faults=jnp.zeros(lanes, jnp.int32),
        metrics=zero_metrics(data.weights.shape, len(task.definition.milestones)),
        visits=data.novelty and jnp.zeros((lanes, CELLS), jnp.int32),
        control=None,
        readiness_memory=data.relay and jnp.repeat(data.relay.memory[:, None], envs, axis=1),
        best=empty_pools(task, lanes, envs) if keeps_best else None,
    )
    recent, keys = zero_experience(task.interface.actions, width, (lanes, rollout, envs)), jax.random.key(0)
    return TrainState(
        rollout_state, (), recent, jnp.zeros(lanes, int), jnp.tile(jax.random.key_data(keys), (lanes, 2, 1))
    )
