"""Computes a population's layout: the static shapes to which its arrays are padded, and how its step is compiled.

A population's lanes share one physics batch. The lanes whose learners have the same shapes form a group within it.
Sizes are rounded up to a few buckets, so that different waves can reuse the same compiled stages.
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
from farl_jax.programs.program import Program, hooks_of
from farl_jax.tasks.task import LoadedTask

ProgramLoader = Callable[[str], Program]  # Returns the traced program, given its source code.
# How much of the step is compiled as one program: none of it, the steps between two updates, or all of it.
Fusion = Literal["none", "rollout", "whole"]
_BLOCK_LANES = 4  # The most lanes that serial batching steps at a time when it skips padding.
_MIN_REPLAY_SIZE = 2**15  # All trainings of up to this many steps share one size of replay buffer.
# The padded width exceeds the raw observation's by at least this many features, and by at least this share.
_SPARE_FEATURES, _SPARE_SHARE = 12, 1 / 8


@dataclass(frozen=True)
class EngineSettings:
    """How lanes are padded, batched and compiled. None of this changes a lane's result by more than rounding.

    A search fixes `capacity` and `rollout` at its start, so that its waves share their compiled stages.

    Attributes:
        batching: Whether lanes are computed in a loop or as one batch.
        capacity: Maps a number of environments per lane to the number of lanes to which such a population is padded.
        rollout: The longest rollout of any learner in the search.
        fusion: How much of the step is compiled as one program. If None, it follows from the size of each wave.
        keeps_best: Whether each lane keeps its best training episodes.
    """

    batching: Batching = field(default_factory=default_batching)
    capacity: Mapping[int, int] = field(default_factory=dict)
    rollout: int = 1
    fusion: Fusion | None = None
    keeps_best: bool = False


@dataclass(frozen=True)
class GroupLayout:
    """The static shapes of one group. The last three attributes are 0 for on-policy learners.

    Attributes:
        lanes: The group's rows on each device, padding included.
        width: The number of features that its learners see.
        rollout: The steps per environment in one iteration.
        replay_lanes: How many of the first rows on each device have a replay buffer.
        replay_rows: The steps per environment that a replay buffer holds.
        updates: The greatest number of updates that any of its lanes makes in an iteration.
    """

    lanes: int
    width: int
    rollout: int
    replay_lanes: int
    replay_rows: int
    updates: int


@dataclass(frozen=True)
class Layout:
    """Everything about a population that is fixed when its step is compiled.

    Attributes:
        task: The task that all lanes train on.
        mesh: The devices over which the lanes are distributed.
        batching: Whether lanes are computed in a loop or as one batch.
        fusion: How much of the step is compiled as one program.
        lanes: The rows on each device, padding included.
        envs: The number of environments per lane.
        width: The number of features to which every observation program's result is padded.
        rollout: How many of each lane's latest steps are kept for its learner.
        groups: The shapes of each group.
        observers: The lanes' observation programs.
        rewards: The lanes' reward programs.
        source_observers: The observation programs of the relays' source policies.
        readiness: The relays' readiness programs.
        keeps_best: Whether each lane keeps its best training episodes.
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
    keeps_best: bool = False

    @property
    def rows(self) -> int:
        """The number of lanes on all devices together, padding included."""
        return self.lanes * self.mesh.size

    @property
    def period(self) -> int:
        """The greatest number of steps that can always be taken before some group has to learn."""
        return math.gcd(*(group.rollout for group in self.groups))

    @property
    def past_rows(self) -> int:
        """The number of earlier observations that each environment keeps, or 0 if no program reads a past."""
        return max(hooks.past_rows for hooks in (*self.observers.hooks, *self.source_observers.hooks))

    @property
    def transforms(self) -> bool:
        """Whether any lane, or any relay's source policy, transforms its actions."""
        return any(hooks.transform_action for hooks in (*self.observers.hooks, *self.source_observers.hooks))

    def block(self, lanes: int) -> int | None:
        """Return how many of a device's `lanes` rows to compute at a time, or None for all at once.

        Working in blocks lets serial batching skip those that hold only padding.
        """
        size = math.gcd(lanes, _BLOCK_LANES)
        return size if self.batching == "serial" and self.fusion != "whole" and size < lanes else None


def round_up_to_bucket(count: int) -> int:
    """Round `count` up to the next of 1, 2, 3, 4, 6, 8, 12, 16, 24, ..."""
    power = 1 << (count - 1).bit_length()
    return power * 3 // 4 if count <= power * 3 // 4 else power


def iteration_count(learner: Learner, steps: float) -> int:
    """Return the number of iterations that the learner needs to take at least `steps` environment steps."""
    return math.ceil(steps / (learner.envs * learner.rollout))


def replay_rows(learner: Learner, steps: int) -> int:
    """Return the steps per environment that a lane's replay buffer holds, or 0 for an on-policy learner.

    The buffer is large enough for a training of `steps` steps, up to the learner's `replay_size`.
    """
    if learner.replay is None:
        return 0
    return (
        iteration_count(learner, min(round_up_to_bucket(max(steps, _MIN_REPLAY_SIZE)), learner.replay.size))
        * learner.rollout
    )


def static_signature(learner: Learner) -> Any:
    """Return a key that is equal for learners of the same class whose static hyperparameters are equal."""
    return type(learner), jax.tree.structure(learner)


def group_key(learner: Learner, observation: str) -> Any:
    """Return a key that is equal for lanes that can share a group, because their arrays have the same shapes."""
    return static_signature(learner), None if learner.accepts_padding() else observation


def group_indices(lanes: Sequence[Lane]) -> list[list[int]]:
    """Return the indices of the lanes in each group."""
    groups: dict[Any, list[int]] = {}
    for i, lane in enumerate(lanes):
        groups.setdefault(group_key(lane.design.learner, lane.design.observation), []).append(i)
    return list(groups.values())


def padded_width(task: LoadedTask, widest: int = 0) -> int:
    """Return the padded number of features, a multiple of 16 that holds both the raw observation and `widest` features.

    It has room to spare, so that a program that appends a few values to the raw observation needs no wider networks.
    """
    raw = task.interface.visible
    return max(raw + spare_features(raw), 16 * math.ceil(widest / 16))


def spare_features(raw: int) -> int:
    """Return how many features can be appended to a raw observation of this size without widening the networks."""
    return 16 * math.ceil((raw + max(_SPARE_FEATURES, _SPARE_SHARE * raw)) / 16) - raw


def layout_of(
    task: LoadedTask, lanes: Sequence[Lane], steps: int, load_program: ProgramLoader, settings: EngineSettings
) -> Layout:
    """Return the layout in which lanes with the same number of environments train for `steps` steps each.

    Lane i is on device i modulo the number of devices.
    """
    designs, serial = [lane.design for lane in lanes], settings.batching == "serial"
    envs = designs[0].learner.envs
    reserved = 0 if settings.fusion == "whole" else settings.capacity.get(envs, 0)
    mesh = mesh_for(task, max(reserved, len(lanes)))
    lanes_per_device = round_up_to_bucket(math.ceil(max(reserved, len(lanes)) / mesh.size))

    def feature_count(observation: str) -> int:
        return task.interface.visible if observation == RAW_OBSERVATION else load_program(observation).width

    def critic_count(observation: str) -> int:
        return 0 if observation == RAW_OBSERVATION else hooks_of(load_program(observation)).critic_width

    width = padded_width(task, max(feature_count(d.observation) + critic_count(d.observation) for d in designs))

    def most_on_a_device(rows: Sequence[int]) -> int:
        return max(Counter(row % mesh.size for row in rows).values())

    def group(rows: list[int]) -> GroupLayout:
        learner, needed_rows = designs[rows[0]].learner, round_up_to_bucket(most_on_a_device(rows))
        updates = max(replay.updates if (replay := designs[row].learner.replay) else 0 for row in rows)
        # A serial loop skips the padding, so a group can be padded to the whole population at little cost. Its
        # learner is then compiled once, for any number of lanes.
        padded_rows = lanes_per_device if serial and reserved else needed_rows
        features = width if learner.accepts_padding() else feature_count(designs[rows[0]].observation)
        return GroupLayout(
            padded_rows, features, learner.rollout, needed_rows if updates else 0, replay_rows(learner, steps), updates
        )

    def program_set(sources: Sequence[str | None]) -> ProgramSet:
        """Collect the distinct programs, sorted by source code so that the set does not depend on the lanes' order."""
        rows: dict[str, list[int]] = {source: [] for source in sorted(set(filter(None, sources)))}
        for row, source in enumerate(sources):
            if source:
                rows[source].append(row)
        programs = tuple(None if source == RAW_OBSERVATION else load_program(source) for source in rows)
        return ProgramSet(programs, None if serial else tuple(map(most_on_a_device, rows.values())))

    observers, groups = program_set([design.observation for design in designs]), tuple(map(group, group_indices(lanes)))
    return Layout(
        task=task,
        mesh=mesh,
        batching=settings.batching,
        fusion=settings.fusion or "none",
        lanes=lanes_per_device,
        envs=envs,
        width=width,
        rollout=max(settings.rollout if reserved else 1, *(group.rollout for group in groups)),
        groups=groups,
        observers=observers,
        rewards=program_set([design.reward for design in designs]),
        source_observers=program_set([design.relay.observation if design.relay else None for design in designs]),
        readiness=program_set([design.relay.readiness if design.relay else None for design in designs]),
        keeps_best=settings.keeps_best,
    )
