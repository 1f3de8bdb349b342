"""Chooses the designs that are promoted to the next rung, which the FARL paper calls retention (C.1).

A design is promoted because its score is competitive, because it has the potential to keep learning, or because it has
experimental value, such as being an arm of an undecided test.
"""

import itertools
import math
import statistics
from collections.abc import Collection, Sequence

from farl_jax.methods.farl.learning_curves import (
    IMPROVING,
    is_farmed,
    late_rate,
    median_gain,
    milestone_dynamics,
    milestones_of,
)
from farl_jax.proposers.request import MILESTONE
from farl_jax.runs.entries import Entry

# The paper keeps every design that has a reason. Here a wave has a fixed number of slots, which cycle through the
# reasons in this order.
_REASON_CYCLE = ("competitive", "competitive", "potential", "experimental")


def score_interval(scores: Sequence[float]) -> tuple[float, float]:
    """Return the interval of half a standard error on either side of the mean score.

    With fewer than three scores it runs from the mean to infinity, so that so few seeds cannot rule a design out.
    """
    mean = statistics.fmean(scores)
    if len(scores) < 3:
        return mean, math.inf
    half = 0.5 * statistics.stdev(scores) / math.sqrt(len(scores))
    return mean - half, mean + half


def competitive(scores: Sequence[Sequence[float]], bounded: bool) -> list[bool]:
    """Tell for each design, given its score on each seed, whether it is competitive.

    On a `bounded` task, whose outcomes lie in [0, 1], any positive score is enough. Otherwise the upper end of the
    design's `score_interval` must reach the highest lower end of all designs.
    """
    if bounded:
        return [max(seeds) > 1e-12 for seeds in scores]
    bands = list(map(score_interval, scores))
    return [upper >= max(lower for lower, _ in bands) for _, upper in bands]


def tracked_milestone(entry: Entry) -> str | None:
    """Return the milestone that the design's prediction names, or else the furthest that it has reached, if any."""
    metric = entry.origin.prediction.metric if entry.origin.prediction else ""
    if metric.startswith(MILESTONE):
        return metric.removeprefix(MILESTONE)
    reached = [name for name in milestones_of(entry) if any(late_rate(r, name) > 1e-6 for r in entry.results)]
    return reached[-1] if reached else None


def potential(entry: Entry, floor: float = 0.0) -> tuple[float, ...] | None:
    """Return a sort key that is larger for a design with more learning potential, or None if it has no potential.

    It has potential if it does not farm its reward, and either its return is improving or it reaches its
    `tracked_milestone` at a rate that has not stalled or collapsed. The key compares the furthest rising milestone
    first, and then the gain in outcome. `floor` is the outcome of random actions.
    """
    milestone, return_gain = tracked_milestone(entry), median_gain(entry, "episode_return")
    progressing = (
        milestone is not None
        and any(late_rate(result, milestone) > 1e-6 for result in entry.results)
        and milestone_dynamics(entry.results, milestone) not in ("plateau", "collapse")
    )
    # A curve that is too short to have a gain counts as improving.
    improving = return_gain is None or return_gain > IMPROVING
    if is_farmed(entry, floor) or not (progressing or improving):
        return None
    numbered = enumerate(milestones_of(entry), 1)
    rising = max((i for i, name in numbered if milestone_dynamics(entry.results, name) == "rising"), default=0)
    return rising, median_gain(entry, "outcome") or 0.0, progressing, return_gain or 0.0


def needs_more_steps(entry: Entry) -> bool:
    """Tell whether the design has trained for fewer steps than its prediction says that it needs."""
    return bool(entry.origin.prediction and entry.steps < entry.origin.prediction.min_steps)


def retained(
    entries: list[Entry], bounded: bool, needed: Collection[str], floor: float = 0.0, all_compete: bool = False
) -> list[tuple[Entry, str]]:
    """Return the entries that have a reason to be promoted, each with that reason, in order of priority.

    Args:
        entries: Entries without a fault that trained for the same number of steps, best first.
        bounded: Whether every outcome so far lies in [0, 1].
        needed: The ids of the designs that have experimental value. Those that are `needs_more_steps` have it too.
        floor: The outcome of random actions.
        all_compete: Whether every entry counts as competitive, because their order rests on more than their scores.
    """
    is_competitive = competitive([entry.outcomes for entry in entries], bounded)
    potentials = {entry.design.id: value for entry in entries if (value := potential(entry, floor))}
    queues = {
        "competitive": entries if all_compete else list(itertools.compress(entries, is_competitive)),
        "potential": sorted(
            (e for e in entries if e.design.id in potentials), key=lambda e: potentials[e.design.id], reverse=True
        ),
        "experimental": [entry for entry in entries if entry.design.id in needed or needs_more_steps(entry)],
    }
    promoted: dict[str, tuple[Entry, str]] = {}
    for reason in _REASON_CYCLE * len(entries):
        if entry := next((entry for entry in queues[reason] if entry.design.id not in promoted), None):
            promoted[entry.design.id] = entry, reason
    return list(promoted.values())


def top_third(entries: list[Entry]) -> list[tuple[Entry, str]]:
    """Return the best third of entries that are ordered best first. This is the promotion rule of ablation A3."""
    return [(entry, "competitive") for entry in entries[: math.ceil(len(entries) / 3)]]
