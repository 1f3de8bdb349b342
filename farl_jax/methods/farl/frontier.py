"""Finds a design's frontier, and the policies that can be a relay's source (FARL paper, C.2 and C.4).

The frontier is the first milestone that a design does not reach reliably. In a relay, an already trained source policy
plays the start of an episode up to a milestone, and then hands over to the learner.
"""

import itertools
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from farl_jax.designs.design import Relay
from farl_jax.methods.farl.learning_curves import late_rate, milestones_of
from farl_jax.runs.entries import Entry, LaneEntry
from farl_jax.runs.policies import save_relay_source

RELIABLE = 0.9  # A design reaches a milestone reliably if it does so in this share of episodes.
ROTATION = 4  # One relay in this many uses a source other than the best.
_STEADY_RATE = 0.5  # A source is steady if it reaches its milestone in this share of episodes.


class Source(NamedTuple):
    """A lane whose policy could start a relay, with its entry and the `rate` at which it reaches the milestone."""

    entry: Entry
    lane: LaneEntry
    rate: float


def mean_rate(entry: Entry, milestone: str) -> float:
    """Return the mean over the entry's seeds of the rate at which it reaches the milestone by the end of training."""
    return statistics.fmean(late_rate(result, milestone) for result in entry.results)


def frontier(entry: Entry) -> str | None:
    """Return the first milestone, in the task's order, that the design does not reach reliably, or None."""
    return next((name for name in milestones_of(entry) if mean_rate(entry, name) < RELIABLE), None)


def relay_milestone(entry: Entry, entries: Sequence[Entry]) -> str | None:
    """Return the milestone at which a relay should hand over to this design's learner, or None if there is none.

    It is the furthest milestone that a policy among `entries` reaches and whose successor the design does not reach
    reliably. Milestones with a steady source are preferred to all others.
    """
    milestones = [
        name for name, successor in itertools.pairwise(milestones_of(entry)) if mean_rate(entry, successor) < RELIABLE
    ]
    best_rates = {
        name: available[0].rate for name in milestones if (available := sources(entries, name, routine=False))
    }
    return [None, *best_rates, *(name for name, rate in best_rates.items() if rate >= _STEADY_RATE)][-1]


def is_qualified(entry: Entry, milestone: str) -> bool:
    """Tell whether the entry's policies can be relay sources outside a test.

    It needs at least two seeds, each reaching the milestone in at least half of the episodes at each of its last three
    checkpoints.
    """
    points = [point for result in entry.results for point in result.curve[-3:]]
    return len(entry.lanes) > 1 and all(point.milestones.get(milestone, 0.0) >= _STEADY_RATE for point in points)


def sources(entries: Sequence[Entry], milestone: str, routine: bool) -> list[Source]:
    """Return, for each reward program, the policy that reaches the milestone most often, best first.

    With `routine`, only entries that pass `is_qualified` count. Otherwise the source is for a test, and any rate above
    zero is enough.
    """
    usable = [entry for entry in entries if not routine or is_qualified(entry, milestone)]
    lanes = [Source(entry, lane, late_rate(lane.result, milestone)) for entry in usable for lane in entry.lanes]
    by_reward: dict[str, Source] = {}
    for source in sorted((source for source in lanes if source.rate > 0), key=lambda source: -source.rate):
        by_reward.setdefault(source.entry.design.reward, source)
    return list(by_reward.values())


def source_rank(families: int, allocation: int) -> int:
    """Return the rank of the source to use for relay number `allocation`, when there are `families` sources.

    It is 0, the best source, except that every fourth relay cycles through the weaker ones.
    """
    cycle, position = divmod(allocation, ROTATION)
    return 1 + cycle % (families - 1) if families > 1 and position == ROTATION - 1 else 0


def relay_from(source: Source, milestone: str, readiness: str, folder: Path) -> Relay:
    """Store the source's policy in the run's folder, and return a relay that uses it.

    `readiness` is the source code of the program that says when the policy should hand over.
    """
    design = source.entry.design
    return Relay(
        milestone, readiness, save_relay_source(folder, source.entry, source.lane), design.observation, design.learner
    )
