"""The training step: every lane acts in one physics batch, and each group learns when its rollout is complete.

`Step` composes the stages, and is a pure function of the lanes' data and the carry. `train_chunk` compiles it as one
program. The host can instead call it on stages that are compiled apart, which new programs leave mostly as they are.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from farl_jax.learners.experience import Experience
from farl_jax.population import acting, learning, relaying
from farl_jax.population.acting import Actors, iteration_key, world_keys
from farl_jax.population.data import LaneData, Schedule
from farl_jax.population.layout import Layout
from farl_jax.population.learning import Health, Learners
from farl_jax.population.novelty import CELLS
from farl_jax.population.policy import Policy
from farl_jax.population.replay import empty_experience
from farl_jax.population.simulation import Simulation, worlds_to_begin
from farl_jax.population.stages import Binder, inline, stage
from farl_jax.population.tally import empty_tally
from farl_jax.tasks.batching import LIGHT, ONCE
from farl_jax.tasks.task import LoadedTask


class Carry(NamedTuple):
    """A population after `done` steps, a count that every row repeats. `recent` is a ring of each lane's last steps."""

    actors: Actors
    groups: tuple[Learners, ...]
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

    def start(self, data: LaneData) -> Carry:
        """Fresh networks and episodes."""
        layout, bind, interface = self._layout, self._bind, self._layout.task.interface
        keys, needed, control = bind(first_episodes, layout.task, layout.envs)(data.schedule, data.relay)
        worlds = self._simulation.begin(keys, needed)
        features = bind(acting.observe, interface, layout.width, layout.observers)(data.programs.observer, worlds.obs)
        carry = bind(empty_carry, layout.task, layout.rollout, layout.envs, layout.width)(data._replace(groups=()))
        groups = []
        for shape, group in zip(layout.groups, data.groups, strict=True):
            learners = bind(learning.init_learners, interface, layout.width)(group, data.schedule.seed)
            replay = bind(learning.init_replay, interface, layout.width, shape)(group) if shape.updates else ()
            groups.append(Learners(*learners, *replay))
        actors = carry.actors._replace(worlds=worlds, features=features, control=control)
        return carry._replace(actors=actors, groups=tuple(groups))

    def collect(self, data: LaneData, carry: Carry, policies: Mapping[int, Policy]) -> Carry:
        """Take one step in every environment. `policies` are by group; one with no running lane can be left out."""
        actors, schedule = carry.actors, data.schedule
        number, keys, command, actions = self._begin_step(schedule, carry.done, actors.faults)
        for g in policies:
            actions = self._acts[g](data.groups[g], policies[g], actors.features, actions, number, keys.policy)
        if data.relay:
            actions = self._act_as_source(data.relay, actors.control, actors.worlds.obs, keys.policy, actions)
        worlds, stepped = self._simulation.simulate(actors.worlds, command, actions)
        relayed, assistance = (actors.control, actors.readiness_memory), None
        if data.relay:
            relayed, ended, assistance = self._hand_over(
                data.relay, schedule, relayed, number, keys.lane, stepped, command.active
            )
            stepped = stepped._replace(ended=ended)
        worlds = self._simulation.reset_worlds(worlds, keys.reset, stepped.ended)
        results, memory, features = self._run_programs(
            data.programs, actors.memory, stepped, command.active, worlds.obs
        )
        totals, recent = self._record(
            actors._replace(worlds=None, features=None, memory=None, control=None, readiness_memory=None),  # type: ignore[arg-type]
            carry.recent,
            number,
            schedule.running,
            data.weights,
            data.novelty,
            actors.features,
            actions,
            stepped,
            results,
            assistance,
        )
        actors = totals._replace(
            worlds=worlds, features=features, memory=memory, control=relayed[0], readiness_memory=relayed[1]
        )
        return Carry(actors, carry.groups, recent, number, keys.learner)

    def learn(self, data: LaneData, carry: Carry, g: int) -> Carry:
        """Update group `g`, whose rollout has just been completed."""
        (state, moments, replay, batches), tally = carry.groups[g], carry.actors.tally
        shared = data.groups[g], carry.recent, carry.done, carry.learner_keys
        if replay is not None:
            replay, batches = self._sample_replay(replay, batches, *shared)
        health = Health(carry.actors.faults, tally.updates, tally.optimiser)
        (state, moments), health = self._learn((state, moments), health, data.schedule, batches, *shared)
        tally = tally._replace(updates=health.updates, optimiser=health.optimiser)
        groups = (*carry.groups[:g], Learners(state, moments, replay, batches), *carry.groups[g + 1 :])
        return carry._replace(actors=carry.actors._replace(faults=health.faults, tally=tally), groups=groups)


@stage(1, level=LIGHT)
def collect_steps(layout: Layout, data: LaneData, carry: Carry, policies: Mapping[int, Policy]) -> Carry:
    """Take the steps between two updates as one program, which has the physics and the programs but no learner."""
    step = Step(layout, data.weights.shape[1], inline)
    return jax.lax.fori_loop(0, layout.period, lambda _, carry: step.collect(data, carry, policies), carry)


@stage(1)
def train_chunk(layout: Layout, data: LaneData, carry: Carry, steps: jax.Array) -> Carry:
    """Train for `steps`, a multiple of the layout's period. It is data, so no depth compiles anew."""
    step = Step(layout, data.weights.shape[1], inline)

    def iterate(_: jax.Array, carry: Carry) -> Carry:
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
    needed = worlds_to_begin(task, jnp.repeat(schedule.running, envs))
    control = relay and relaying.first_control(relay, keys, envs)
    return jax.random.key_data(world_keys(keys, envs)), needed, control


@stage(level=ONCE)
def empty_carry(task: LoadedTask, rollout: int, envs: int, width: int, data: LaneData) -> Carry:
    """The parts of the first carry that need no random draw. The others are None."""
    n = len(data.weights)
    missing: Any = None
    actors = Actors(
        worlds=missing,
        features=missing,
        memory=jnp.repeat(data.programs.memory[:, None], envs, axis=1),
        episode_return=jnp.zeros((n, envs)),
        faults=jnp.zeros(n, jnp.int32),
        tally=empty_tally(data.weights.shape, len(task.definition.milestones)),
        visits=data.novelty and jnp.zeros((n, CELLS), jnp.int32),
        control=None,
        readiness_memory=data.relay and jnp.repeat(data.relay.memory[:, None], envs, axis=1),
    )
    recent, keys = empty_experience(task.interface.actions, width, (n, rollout, envs)), jax.random.key(0)
    return Carry(actors, (), recent, jnp.zeros(n, int), jnp.tile(jax.random.key_data(keys), (n, 2, 1)))
