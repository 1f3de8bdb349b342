"""Turns a list of lanes into a population: a static layout, and arrays with a row for each lane.

The arrays hold everything in which the lanes differ, such as seeds, hyperparameters and reward weights. They are inputs
of the compiled step, so other values do not compile it again.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, get_type_hints

import jax
import numpy as np

from farl_jax.designs.design import RAW_OBSERVATION, Lane, Relay
from farl_jax.learners import Learner
from farl_jax.learners.settings import tunable_settings
from farl_jax.population.layout import (
    EngineSettings,
    Layout,
    ProgramLoader,
    group_indices,
    iteration_count,
    layout_of,
    round_up_to_bucket,
)
from farl_jax.population.novelty import novelty_data
from farl_jax.population.relay import RelayData
from farl_jax.programs.dispatch import ProgramSet
from farl_jax.programs.program import starting_memory
from farl_jax.tasks.task import LoadedTask

Sources = Mapping[str, Any]  # The frozen source policies of relays, by the name in `Relay.source`.
_field_types: Any = functools.cache(get_type_hints)
_MIN_PADDED_TERMS = 16  # Rewards with up to this many terms share the compiled stage that records them.


class Schedule(NamedTuple):
    """Each lane's seed and training length.

    Attributes:
        seed: The seed of all the lane's random numbers.
        rollout: The steps per environment in one iteration.
        iterations: The number of iterations for which the lane trains.
        episode_limit: The step at which training episodes are truncated, or 0 for the task's own horizon.
        running: Whether the lane trains at present. A lane that does not, such as padding, stays exactly as it is.
    """

    seed: Any
    rollout: Any
    iterations: Any
    episode_limit: Any
    running: Any

    def progress(self, step_number: Any) -> Any:
        """Return the share of each lane's iterations that were complete before the step with this number."""
        return (step_number - 1) // self.rollout / self.iterations


class ProgramData(NamedTuple):
    """The programs that each lane runs.

    Attributes:
        observer: The index of its observation program in `Layout.observers`.
        reward: The index of its reward program in `Layout.rewards`.
        memory: The reward program's episode memory at the start of an episode.
    """

    observer: Any
    reward: Any
    memory: Any


@jax.tree_util.register_static
@dataclass(frozen=True)
class _ClassTag:
    """Names a learner's class in a pytree's structure.

    JAX takes two dataclasses with equal static fields for the same structure, as SAC and TD3 can be. Without this tag,
    a jitted stage could then run the code that it compiled for the other.
    """

    learner: type


class GroupData(NamedTuple):
    """The data of one group, with a row for each of the group's lanes.

    Attributes:
        learner: The lanes' learners, stacked so that each traced hyperparameter is an array.
        row: The lane's index among the population's rows on the same device. It is out of range for padding.
        width: The number of features that the lane's observation program returns.
        critic_width: The number of features from `observe_critic` that follow those, or None if the group has none.
        tag: The learners' class.
    """

    learner: Any
    row: Any
    width: Any
    critic_width: Any = None
    tag: _ClassTag | None = None


class LaneData(NamedTuple):
    """The inputs of the training step that training does not change.

    Attributes:
        schedule: Each lane's seed and training length.
        programs: The programs that each lane runs.
        weights: The weights of the reward terms, of shape [lanes, terms], padded with zeros.
        groups: Each group's learners.
        novelty: The lanes' `NoveltyData`, or None if no lane has a novelty bonus. The step then has no code for one.
        relay: The lanes' `RelayData`, or None if no lane has a relay. The step then has no code for one.
        starts: The lanes' `StartPool`, or None if episodes begin with the task's reset.
    """

    schedule: Schedule
    programs: ProgramData
    weights: Any
    groups: tuple[GroupData, ...]
    novelty: Any = None
    relay: Any = None
    starts: Any = None


class Population(NamedTuple):
    """Lanes that are ready to train in one physics batch. The real lanes take the first rows, and padding the rest.

    Attributes:
        layout: The static shapes.
        data: The lanes' arrays, on the host.
        members: For each group, a mapping from its lanes' rows in the population to their rows in the group.
    """

    layout: Layout
    data: LaneData
    members: tuple[dict[int, int], ...]


def build_population(
    task: LoadedTask,
    lanes: Sequence[Lane],
    steps: int,
    load_program: ProgramLoader,
    sources: Sources | None = None,
    settings: EngineSettings | None = None,
) -> Population:
    """Pad lanes into a population in which each trains for `steps` environment steps.

    The lanes must have the same number of environments.
    """
    layout = layout_of(task, lanes, steps, load_program, settings or EngineSettings())
    designs, padding = [lane.design for lane in lanes], layout.rows - len(lanes)
    learners = [
        _cast_hyperparameters(design.learner.with_profile(design.exploration.profile, steps)) for design in designs
    ]
    observers = _program_indices(layout.observers, [design.observation for design in designs] + [None] * padding)
    rewards = _program_indices(layout.rewards, [design.reward for design in designs] + [None] * padding)
    programs = [layout.rewards.programs[i] for i in rewards[: len(lanes)]]
    widths = [task.interface.visible if program is None else program.width for program in layout.observers.programs]
    critic_widths = [hooks.critic_width for hooks in layout.observers.hooks]

    def column(values: Sequence[Any], dtype: Any) -> np.ndarray:
        """Stack one value per lane, and repeat the first for the padding."""
        return _pad_and_stack(*(np.asarray(value, dtype) for value in [*values, *[values[0]] * padding]))

    def group(members: dict[int, int], rows: int) -> GroupData:
        by_group_row = {
            j: GroupData(learners[i], i // layout.mesh.size, widths[observers[i]], tag=_ClassTag(type(learners[i])))
            for i, j in members.items()
        }
        if any(critic_widths[observers[i]] for i in members):
            by_group_row = {
                j: by_group_row[j]._replace(critic_width=critic_widths[observers[i]]) for i, j in members.items()
            }
        padding_row = next(iter(by_group_row.values()))._replace(row=layout.lanes)
        return jax.tree.map(_pad_and_stack, *(by_group_row.get(j, padding_row) for j in range(rows * layout.mesh.size)))

    members = tuple(_group_rows(rows, layout.mesh.size) for rows in group_indices(lanes))
    weights = column([d.multipliers(p.terms) for d, p in zip(designs, programs, strict=True)], np.float32)
    data = LaneData(
        Schedule(
            seed=column([lane.seed for lane in lanes], np.uint32),
            rollout=column([learner.rollout for learner in learners], np.int32),
            iterations=column([iteration_count(learner, steps) for learner in learners], np.int32),
            episode_limit=column([learner.episode_limit for learner in learners], np.int32),
            running=np.arange(layout.rows) < len(lanes),
        ),
        ProgramData(observers, rewards, column(list(map(starting_memory, programs)), np.int32)),
        np.pad(weights, ((0, 0), (0, round_up_to_bucket(max(_MIN_PADDED_TERMS, weights.shape[1])) - weights.shape[1]))),
        tuple(group(group_members, shape.lanes) for group_members, shape in zip(members, layout.groups, strict=True)),
    )
    if any(novelties := [design.exploration.novelty for design in designs]):
        data = data._replace(novelty=jax.tree.map(_pad_and_stack, *map(novelty_data, novelties + [None] * padding)))
    if any(relays := [design.relay for design in designs]):
        data = data._replace(relay=_relay_data(layout, relays + [None] * padding, load_program, sources or {}))
    return Population(layout, data, members)


def _group_rows(rows: list[int], devices: int) -> dict[int, int]:
    """Map the population's rows of one group's lanes to their rows in the group.

    A group's rows are assigned to the devices in turn, like the population's. Each lane gets a row in its group that is
    on the same device as its row in the population.
    """
    return {
        row: slot * devices + device
        for device in range(devices)
        for slot, row in enumerate(row for row in rows if row % devices == device)
    }


def _relay_data(layout: Layout, relays: list[Relay | None], load_program: ProgramLoader, sources: Sources) -> RelayData:
    """Stack the lanes' relays. A lane without one gets a copy of the first relay, switched off."""

    def row(relay: Relay, on: bool) -> RelayData:
        memory = np.array(starting_memory(load_program(relay.readiness)), np.int32)
        actor, obs_statistics = sources[relay.source]
        learner = _cast_hyperparameters(relay.learner)
        return RelayData(on, learner, actor, obs_statistics, None, None, memory, _ClassTag(type(learner)))

    first = next(relay for relay in relays if relay)
    return jax.tree.map(_pad_and_stack, *(row(relay or first, bool(relay)) for relay in relays))._replace(
        observer=_program_indices(layout.source_observers, [relay.observation if relay else None for relay in relays]),
        readiness=_program_indices(layout.readiness, [relay.readiness if relay else None for relay in relays]),
    )


def _program_indices(program_set: ProgramSet, sources: Sequence[str | None]) -> np.ndarray:
    """Return each program's index in the set, given its source code. None gets the index past the end, for padding."""
    index_of = {program.source if program else RAW_OBSERVATION: i for i, program in enumerate(program_set.programs)}
    return np.array([index_of[source] if source else len(index_of) for source in sources], np.int32)


def _pad_and_stack(*values: Any) -> np.ndarray:
    """Stack arrays, after padding each with zeros to the largest shape.

    The zeros have no effect in reward weights, episode memories and networks.
    """
    shape = np.max([np.shape(value) for value in values], axis=0)
    return np.stack([np.pad(v, [(0, n) for n in shape - v.shape]) if np.ndim(v) else v for v in values])


def _cast_hyperparameters(learner: Learner) -> Learner:
    """Cast each hyperparameter to its declared type, so that an integer such as `gamma=1` causes no new compile."""
    types = _field_types(type(learner))
    settings = tunable_settings(learner).items()
    return learner.replace(**{name: types[name](value) for name, value in settings if types[name] is not Any})
