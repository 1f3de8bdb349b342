"""Everything in which the lanes of a population differ, as arrays with a row for each lane."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, get_type_hints

import jax
import numpy as np

from farl_jax.designs.design import RAW_OBSERVATION, Lane, Relay
from farl_jax.learners import Learner
from farl_jax.learners.settings import tunable_settings
from farl_jax.population.layout import EngineSettings, Layout, ProgramLoader, bucket, grouped, iterations, layout_of
from farl_jax.population.novelty import novelty_data
from farl_jax.population.relay import RelayData
from farl_jax.programs.dispatch import ProgramSet
from farl_jax.programs.program import starting_memory
from farl_jax.tasks.task import LoadedTask

Sources = Mapping[str, Any]  # the policies that relays name
_field_types: Any = functools.cache(get_type_hints)
_FEWEST_TERMS = 16  # rewards with up to this many terms share the compiled stage that records them


class Schedule(NamedTuple):
    """A lane trains for `iterations` of `rollout` steps. One that is not `running` stays exactly as it is."""

    seed: Any
    rollout: Any
    iterations: Any
    episode_limit: Any
    running: Any


class ProgramData(NamedTuple):
    """The indices of a lane's programs in their banks, and its reward's memory at the start of an episode."""

    observer: Any
    reward: Any
    memory: Any


class GroupData(NamedTuple):
    """A group's own rows. `row` is the lane's among the population's on the same device, and out of range for padding.

    `width` is the number of features that the lane's observation program gives.
    """

    learner: Any
    row: Any
    width: Any


class LaneData(NamedTuple):
    """`novelty` and `relay` are None where no lane has one, and the step then holds no code for them."""

    schedule: Schedule
    programs: ProgramData
    weights: Any
    groups: tuple[GroupData, ...]
    novelty: Any = None
    relay: Any = None


class Population(NamedTuple):
    """The real lanes take the first rows. `members` maps, for each group, their rows to their rows in the group."""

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
    """Pad lanes, which must have the same number of environments, into a population that trains for `steps`."""
    layout = layout_of(task, lanes, steps, load_program, settings or EngineSettings())
    designs, padding = [lane.design for lane in lanes], layout.rows - len(lanes)
    learners = [_typed(design.learner.with_profile(design.exploration.profile, steps)) for design in designs]
    observers = _indices(layout.observers, [design.observation for design in designs] + [None] * padding)
    rewards = _indices(layout.rewards, [design.reward for design in designs] + [None] * padding)
    programs = [layout.rewards.programs[i] for i in rewards[: len(lanes)]]
    widths = [task.interface.visible if program is None else program.width for program in layout.observers.programs]

    def column(values: Sequence[Any], dtype: Any) -> np.ndarray:
        return _stacked(*(np.asarray(value, dtype) for value in [*values, *[values[0]] * padding]))

    def group(members: dict[int, int], rows: int) -> GroupData:
        own = {j: GroupData(learners[i], i // layout.mesh.size, widths[observers[i]]) for i, j in members.items()}
        spare = next(iter(own.values()))._replace(row=layout.lanes)
        return jax.tree.map(_stacked, *(own.get(j, spare) for j in range(rows * layout.mesh.size)))

    members = tuple(_group_rows(rows, layout.mesh.size) for rows in grouped(lanes))
    weights = column([d.multipliers(p.terms) for d, p in zip(designs, programs, strict=True)], np.float32)
    data = LaneData(
        Schedule(
            seed=column([lane.seed for lane in lanes], np.uint32),
            rollout=column([learner.rollout for learner in learners], np.int32),
            iterations=column([iterations(learner, steps) for learner in learners], np.int32),
            episode_limit=column([learner.episode_limit for learner in learners], np.int32),
            running=np.arange(layout.rows) < len(lanes),
        ),
        ProgramData(observers, rewards, column(list(map(starting_memory, programs)), np.int32)),
        np.pad(weights, ((0, 0), (0, bucket(max(_FEWEST_TERMS, weights.shape[1])) - weights.shape[1]))),
        tuple(group(own, shape.lanes) for own, shape in zip(members, layout.groups, strict=True)),
    )
    if any(novelties := [design.exploration.novelty for design in designs]):
        data = data._replace(novelty=jax.tree.map(_stacked, *map(novelty_data, novelties + [None] * padding)))
    if any(relays := [design.relay for design in designs]):
        data = data._replace(relay=_relay_data(layout, relays + [None] * padding, load_program, sources or {}))
    return Population(layout, data, members)


def _group_rows(rows: list[int], devices: int) -> dict[int, int]:
    """A group's rows are dealt out to the devices in turn, like the population's. A lane keeps its device."""
    return {
        row: place * devices + device
        for device in range(devices)
        for place, row in enumerate(row for row in rows if row % devices == device)
    }


def _relay_data(layout: Layout, relays: list[Relay | None], load_program: ProgramLoader, sources: Sources) -> RelayData:
    def row(relay: Relay, on: bool) -> RelayData:
        memory = np.array(starting_memory(load_program(relay.readiness)), np.int32)
        actor, obs_statistics = sources[relay.source]
        return RelayData(on, _typed(relay.learner), actor, obs_statistics, None, None, memory)

    first = next(relay for relay in relays if relay)
    return jax.tree.map(_stacked, *(row(relay or first, bool(relay)) for relay in relays))._replace(
        observer=_indices(layout.source_observers, [relay.observation if relay else None for relay in relays]),
        readiness=_indices(layout.readiness, [relay.readiness if relay else None for relay in relays]),
    )


def _indices(program_set: ProgramSet, sources: Sequence[str | None]) -> np.ndarray:
    """Each source's index in the bank. None gets the index that marks padding."""
    known = {program.source if program else RAW_OBSERVATION: i for i, program in enumerate(program_set.programs)}
    return np.array([known[source] if source else len(known) for source in sources], np.int32)


def _stacked(*values: Any) -> np.ndarray:
    """Stack arrays, each padded to the largest with zeros, which are inert in weights, memories and networks."""
    shape = np.max([np.shape(value) for value in values], axis=0)
    return np.stack([np.pad(v, [(0, n) for n in shape - v.shape]) if np.ndim(v) else v for v in values])


def _typed(learner: Learner) -> Learner:
    """Each hyperparameter in its declared type: `gamma=1` must not compile anew as an integer."""
    types = _field_types(type(learner))
    return learner.replace(**{name: types[name](value) for name, value in tunable_settings(learner).items()})
