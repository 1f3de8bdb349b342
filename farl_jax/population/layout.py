"""The static shape of a population: how far its arrays are padded, and how its step is compiled.

A population's lanes share one physics batch. The lanes whose learners have the same shapes form a group within it.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import jax
from jax.sharding import Mesh

from farl_jax.designs.design import RAW_OBSERVATION, Lane
from farl_jax.learners import Learner
from farl_jax.population.batching import Batching, default_batching
from farl_jax.population.mesh import mesh_for
from farl_jax.programs.dispatch import ProgramSet
from farl_jax.programs.program import Program
from farl_jax.tasks.task import LoadedTask

ProgramLoader = Callable[[str], Program]
# How much of the step is compiled as one program: none of it, the steps between two updates, or all of it.
Fusion = Literal["none", "rollout", "whole"]
_BLOCK_LANES = 4
_SMALLEST_REPLAY = 2**15  # transitions: all shallower depths share one bucket
_SPARE_FEATURES, _SPARE_SHARE = 12, 1 / 8


@dataclass(frozen=True)
class EngineSettings:
    """How lanes are computed. None of this changes a lane's result by more than rounding.

    `capacity` maps a number of environments per lane to the number of lanes to which such a population is padded, and
    `rollout` is the longest of any learner's. With both fixed for a search, its waves share their compiled stages.
    Unless a `fusion` is given, it follows from the size of each wave.
    """

    batching: Batching = field(default_factory=default_batching)
    capacity: Mapping[int, int] = field(default_factory=dict)
    rollout: int = 1
    fusion: Fusion | None = None


@dataclass(frozen=True)
class GroupLayout:
    """A group has `lanes` rows on each device. The first `replay_lanes` of them have a replay of `replay_rows` steps.

    Its learners see `width` features. `updates` is the most that any of its lanes makes in an iteration.
    The last three are 0 for on-policy learners.
    """

    lanes: int
    width: int
    rollout: int
    replay_lanes: int
    replay_rows: int
    updates: int


@dataclass(frozen=True)
class Layout:
    """A population has `lanes` rows on each device, and each lane has `envs` environments and `width` features.

    The last `rollout` steps of every lane are kept for its learner. The last two banks serve relays.
    """

    task: LoadedTask
    mesh: Mesh
    batching: Batching
    fusion: Fusion
    lanes: int
    envs: int
    width: int
    rollout: int
    groups: tuple[GroupLayout, ...]
    observers: ProgramSet
    rewards: ProgramSet
    source_observers: ProgramSet
    readiness: ProgramSet

    @property
    def rows(self) -> int:
        """The lanes on all devices together, padding included."""
        return self.lanes * self.mesh.size

    @property
    def period(self) -> int:
        """The most steps that can always be taken before some group has to learn."""
        return math.gcd(*(group.rollout for group in self.groups))

    def block(self, lanes: int) -> int | None:
        """How many of a device's `lanes` rows act at a time, if padding is to be skipped; None for all at once."""
        size = math.gcd(lanes, _BLOCK_LANES)
        return size if self.batching == "serial" and self.fusion != "whole" and size < lanes else None


def bucket(count: int) -> int:
    """The least of 1, 2, 3, 4, 6, 8, 12, 16, 24, ... that holds `count`."""
    power = 1 << (count - 1).bit_length()
    return power * 3 // 4 if count <= power * 3 // 4 else power


def iterations(learner: Learner, steps: float) -> int:
    return math.ceil(steps / (learner.envs * learner.rollout))


def replay_rows(learner: Learner, steps: int) -> int:
    """The vector steps that a lane's replay holds: enough for its depth, up to its `replay_size`."""
    if learner.replay is None:
        return 0
    return iterations(learner, min(bucket(max(steps, _SMALLEST_REPLAY)), learner.replay.size)) * learner.rollout


def static_signature(learner: Learner) -> Any:
    """Equal for learners that can share a group."""
    return type(learner), jax.tree.structure(learner)


def group_key(learner: Learner, observation: str) -> Any:
    """Return a key that is equal for policies whose arrays have the same shapes."""
    return static_signature(learner), None if learner.accepts_padding() else observation


def grouped(lanes: Sequence[Lane]) -> list[list[int]]:
    """The indices of each group's lanes."""
    groups: dict[Any, list[int]] = {}
    for i, lane in enumerate(lanes):
        groups.setdefault(group_key(lane.design.learner, lane.design.observation), []).append(i)
    return list(groups.values())


def padded_width(task: LoadedTask, widest: int = 0) -> int:
    """The bucket of features that holds the raw observation and a program's `widest`.

    It has room to spare, so that a program that appends a few values to the raw observation needs no wider networks.
    """
    raw = task.interface.visible
    return 16 * math.ceil(max(raw + max(_SPARE_FEATURES, _SPARE_SHARE * raw), widest) / 16)


def layout_of(
    task: LoadedTask, lanes: Sequence[Lane], steps: int, load_program: ProgramLoader, settings: EngineSettings
) -> Layout:
    """The layout of lanes that have the same number of environments. Lane i is on device i modulo their number."""
    designs, serial = [lane.design for lane in lanes], settings.batching == "serial"
    envs = designs[0].learner.envs
    reserved = 0 if settings.fusion == "whole" else settings.capacity.get(envs, 0)
    mesh = mesh_for(task, max(reserved, len(lanes)))
    each = bucket(math.ceil(max(reserved, len(lanes)) / mesh.size))

    def feature_count(observation: str) -> int:
        return task.interface.visible if observation == RAW_OBSERVATION else load_program(observation).width

    width = padded_width(task, max(feature_count(design.observation) for design in designs))

    def most_on_a_device(rows: Sequence[int]) -> int:
        return max(Counter(row % mesh.size for row in rows).values())

    def group(rows: list[int]) -> GroupLayout:
        learner, own = designs[rows[0]].learner, bucket(most_on_a_device(rows))
        updates = max(replay.updates if (replay := designs[row].learner.replay) else 0 for row in rows)
        # A serial loop skips the padding, so there a learner is compiled once, for any number of lanes.
        padded = each if serial and reserved else own
        features = width if learner.accepts_padding() else feature_count(designs[rows[0]].observation)
        return GroupLayout(
            padded, features, learner.rollout, own if updates else 0, replay_rows(learner, steps), updates
        )

    def program_set(sources: Sequence[str | None]) -> ProgramSet:
        """Programs are ordered by source, so that reassigning them among lanes leaves the bank as it is."""
        rows: dict[str, list[int]] = {source: [] for source in sorted(set(filter(None, sources)))}
        for row, source in enumerate(sources):
            if source:
                rows[source].append(row)
        programs = tuple(None if source == RAW_OBSERVATION else load_program(source) for source in rows)
        return ProgramSet(programs, None if serial else tuple(map(most_on_a_device, rows.values())))

    observers, groups = program_set([design.observation for design in designs]), tuple(map(group, grouped(lanes)))
    return Layout(
        task=task,
        mesh=mesh,
        batching=settings.batching,
        fusion=settings.fusion or "none",
        lanes=each,
        envs=envs,
        width=width,
        rollout=max(settings.rollout if reserved else 1, *(group.rollout for group in groups)),
        groups=groups,
        observers=observers,
        rewards=program_set([design.reward for design in designs]),
        source_observers=program_set([design.relay.observation if design.relay else None for design in designs]),
        readiness=program_set([design.relay.readiness if design.relay else None for design in designs]),
    )
