"""The frontier (C.2, C.4): the first milestone that a design lacks, and the policies that can bring a learner to it."""

import itertools
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from farl_jax.designs.design import Relay
from farl_jax.methods.farl.learning_curves import late_rate, milestones_of
from farl_jax.runs.entries import Entry, LaneEntry
from farl_jax.runs.policies import keep_source

RELIABLE = 0.9
ROTATION = 4
_STEADY = 0.5


class Source(NamedTuple):
    entry: Entry
    lane: LaneEntry
    rate: float


def mean_rate(entry: Entry, milestone: str) -> float:
    return statistics.fmean(late_rate(result, milestone) for result in entry.results)


def frontier(entry: Entry) -> str | None:
    """The first milestone, in the task's order, that the design does not reach reliably."""
    return next((name for name in milestones_of(entry) if mean_rate(entry, name) < RELIABLE), None)


def relay_stage(entry: Entry, entries: Sequence[Entry]) -> str | None:
    """The furthest milestone that a source reaches, and whose successor the design lacks. Steady ones come first."""
    stages = [name for name, after in itertools.pairwise(milestones_of(entry)) if mean_rate(entry, after) < RELIABLE]
    best = {name: found[0].rate for name in stages if (found := sources(entries, name, routine=False))}
    return [None, *best, *(name for name, rate in best.items() if rate >= _STEADY)][-1]


def is_qualified(entry: Entry, milestone: str) -> bool:
    """For routine use: two seeds or more, each getting there half the time at its last three checkpoints."""
    points = [point for result in entry.results for point in result.curve[-3:]]
    return len(entry.lanes) > 1 and all(point.milestones.get(milestone, 0.0) >= _STEADY for point in points)


def sources(entries: Sequence[Entry], milestone: str, routine: bool) -> list[Source]:
    """Each reward's most reliable policy, best first. For a trial, one that gets there now and then will do."""
    usable = [entry for entry in entries if not routine or is_qualified(entry, milestone)]
    lanes = [Source(entry, lane, late_rate(lane.result, milestone)) for entry in usable for lane in entry.lanes]
    families: dict[str, Source] = {}
    for source in sorted((source for source in lanes if source.rate > 0), key=lambda source: -source.rate):
        families.setdefault(source.entry.design.reward, source)
    return list(families.values())


def rotated(families: int, allocation: int) -> int:
    """The rank of an allocation's source: the best, except that every fourth goes to the weaker ones in turn."""
    cycle, place = divmod(allocation, ROTATION)
    return 1 + cycle % (families - 1) if families > 1 and place == ROTATION - 1 else 0


def relay_from(source: Source, milestone: str, readiness: str, folder: Path) -> Relay:
    design = source.entry.design
    return Relay(
        milestone, readiness, keep_source(folder, source.entry, source.lane), design.observation, design.learner
    )
