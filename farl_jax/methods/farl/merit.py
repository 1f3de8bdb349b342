"""Orders designs by all that the evaluator said of them, and not by their selection score alone.

A short training often leaves a deterministic policy that scores nothing, although its training episodes succeed or
reach milestones. A budget with `rank_with_training` counts those too. A design's own reward never does.
"""

import itertools
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from farl_jax.designs.results import LaneResult
from farl_jax.runs.entries import Entry

_LATE_SHARE = 0.3  # The end of a learning curve, as a share of its points, that stands for the trained policy.


class Attainment(NamedTuple):
    """A policy's mean outcome, and its mean credit for milestones, which is from 0 to 1."""

    outcome: float
    milestones: float


# Ways of measuring a lane, such as `in_selection` and `late_in_training`. Merit is based on their mean.
Views = Sequence[Callable[[LaneResult], Attainment]]


def milestone_credit(rates: Sequence[float]) -> float:
    """Return the weighted mean of the milestones' rates, in which each weighs twice as much as the one before."""
    return float(np.average(rates, weights=2.0 ** np.arange(len(rates)))) if len(rates) else 0.0


def in_selection(result: LaneResult) -> Attainment:
    assert result.score
    return Attainment(result.score.mean, milestone_credit(list(map(result.score.rate, result.score.milestones))))


def late_in_training(result: LaneResult) -> Attainment:
    """Return what the lane's last training episodes attained, or its selection episodes if it finished none."""
    if not (points := [point for point in result.curve if point.episodes]):
        return in_selection(result)
    late = points[-max(1, round(_LATE_SHARE * len(points))) :]
    values = np.array([(point.outcome, milestone_credit(list(point.milestones.values()))) for point in late], float)
    return Attainment(*np.average(values, axis=0, weights=[point.episodes for point in late]).tolist())


def merits(entries: Sequence[Entry], views: Views = ()) -> list[float]:
    """Return the merit of each of some entries without a fault, which trained for the same number of steps.

    It is the mean of the outcome in selection and late in training, plus the credit for milestones times half the
    range of the entries' outcomes, or times 1/2 if those lie in [0, 1] or are all the same. Training is left out if any
    design's episodes were shortened, since their outcomes would not compare.

    If `views` are given, the lanes are measured by those instead.
    """
    shortened = any(entry.design.shortens_episodes for entry in entries)
    views = views or ((in_selection,) if shortened else (in_selection, late_in_training))
    outcomes, credits = np.array([np.mean([view(r) for r in e.results for view in views], axis=0) for e in entries]).T
    scale = 1.0 if np.all((outcomes >= 0) & (outcomes <= 1)) else np.ptp(outcomes) or 1.0
    return (outcomes + scale * credits / 2).round(9).tolist()


def by_merit(entries: list[Entry], views: Views = ()) -> list[Entry]:
    """Reorder `ranked` entries by their merit, among those with the same steps.

    Ties go to the design that learned sooner, and then to the one whose episodes ranged further.

    Every second place goes to the entry with the least violation of the evaluator's limits. The first place and the
    others between ignore the limits, since a policy that has learned nothing may break them least.
    """

    def extent(entry: Entry) -> float:
        return statistics.fmean(-np.inf if result.extent is None else result.extent for result in entry.results)

    ordered: list[Entry] = []
    for _, group in itertools.groupby(entries, lambda entry: entry.steps):
        alike = list(group)
        keys = [
            (e.violation, -m, -round(e.training_outcome, 9), -extent(e))
            for e, m in zip(alike, merits(alike, views), strict=True)
        ]
        with_limits = sorted(range(len(alike)), key=keys.__getitem__)
        without_limits = sorted(with_limits, key=lambda i: keys[i][1:])
        ordered += [alike[i] for i in dict.fromkeys(itertools.chain(*zip(without_limits, with_limits, strict=True)))]
    return ordered
