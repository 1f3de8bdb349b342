"""Reads learning curves to tell whether a design is still improving (the FARL paper's learning dynamics, C.1).

FARL uses these statistics to promote designs, to diagnose them, and to find learners that diverged or never
changed, which it tries again with default hyperparameters.
"""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np

from farl_jax.designs.results import Checkpoint, LaneResult
from farl_jax.runs.entries import Entry

Dynamics = Literal["rising", "collapse", "plateau", "inconclusive", "high_variance"]
IMPROVING = 1e-3  # A curve whose `gain` is above this counts as improving.
_MIN_DRIFT = 1e-4  # An actor whose weights changed by less than this share of their norm has not learned at all.


def quarter_means(values: Sequence[float]) -> tuple[float, float]:
    """Return the means of the first and of the last quarter of the values."""
    quarter = max(1, len(values) // 4)
    return statistics.fmean(values[:quarter]), statistics.fmean(values[-quarter:])


def gain(values: Sequence[float | None]) -> float | None:
    """Return a curve's normalised improvement, or None if it has fewer than four finite values.

    It is g = (b - a) / max(1, |a|, |b|, max - min), where a and b are the means of the first and the last quarter.
    """
    finite = [value for value in values if value is not None and math.isfinite(value)]
    if len(finite) < 4:
        return None
    first, last = quarter_means(finite)
    return (last - first) / max(1, abs(first), abs(last), max(finite) - min(finite))


def median_gain(entry: Entry, quantity: Literal["episode_return", "outcome"]) -> float | None:
    """Return the median over the entry's seeds of the `gain` in a quantity, or None if no seed has one."""
    gains = [gain([getattr(point, quantity) for point in result.curve]) for result in entry.results]
    valid_gains = [value for value in gains if value is not None]
    return statistics.median(valid_gains) if valid_gains else None


def window(episodes: int) -> int:
    """Return the number of episodes in the early and the late window: a quarter, at least 10, but at most half."""
    return min(max(10, episodes // 4), max(1, episodes // 2))


def trend(early: float, late: float, episodes: int) -> Dynamics:
    """Classify how a milestone's rate moved between the `early` and the `late` window of a lane's `episodes`.

    It is rising or has collapsed if the 95% confidence interval of the change lies beyond 0.05 in that direction. It is
    a plateau if the change is within both 0.05 and the interval's half-width.
    """
    if episodes < 40:
        return "inconclusive"
    change, margin = late - early, 1.96 * math.sqrt((early * (1 - early) + late * (1 - late)) / window(episodes))
    if change - margin > 0.05:
        return "rising"
    if change + margin < -0.05:
        return "collapse"
    return "plateau" if abs(change) <= min(0.05, margin) else "inconclusive"


def across_seeds(trends: Sequence[Dynamics], rates: Sequence[float]) -> Dynamics:
    """Combine the seeds' trends into the one that a strict majority has, or else "inconclusive".

    If the seeds' late `rates` are 0.35 or more apart, the result is "high_variance" instead.
    """
    if max(rates) - min(rates) >= 0.35 - 1e-9:
        return "high_variance"
    commonest, count = Counter(trends).most_common(1)[0]
    return commonest if 2 * count > len(trends) else "inconclusive"


def window_rates(curve: Sequence[Checkpoint], milestone: str) -> tuple[float, float, int]:
    """Return a milestone's rates in the early and the late window, and the lane's total number of episodes.

    A curve has only one rate per checkpoint, so that rate is applied to all of the checkpoint's episodes.
    """
    points = [point for point in curve if point.episodes]
    ends = np.cumsum([0, *(point.episodes for point in points)])
    reached = np.cumsum([0, *(point.episodes * point.milestones[milestone] for point in points)])
    total, width = int(ends[-1]), window(int(ends[-1]))
    first, before_last = np.interp([width, total - width], ends, reached)
    early, late = np.clip([first / width, (reached[-1] - before_last) / width], 0, 1).round(9).tolist()
    return early, late, total


def milestone_dynamics(results: Sequence[LaneResult], milestone: str) -> Dynamics:
    """Classify how a milestone's rate moved during training, over all of a design's seeds."""
    windows = [window_rates(result.curve, milestone) for result in results]
    return across_seeds([trend(*rates) for rates in windows], [late for _, late, _ in windows])


def milestones_of(entry: Entry) -> list[str]:
    """Return the names of the task's milestones in order, or an empty list if none of the entry's lanes has a score."""
    return next((list(result.score.milestones) for result in entry.results if result.score), [])


def late_rate(result: LaneResult, milestone: str) -> float:
    """Return the higher of a milestone's rate late in training and its rate under the final deterministic policy."""
    return max(window_rates(result.curve, milestone)[1], result.score.rate(milestone) if result.score else 0.0)


def is_farmed(entry: Entry, floor: float = 0.0) -> bool:
    """Tell whether the policy farms its reward, which means that it collects reward without progress on the task.

    Its return is positive, but its score is no higher than `floor`, the outcome of random actions, and neither the
    outcome nor any milestone is improving.
    """
    returns = [point.episode_return for result in entry.results for point in result.curve[-1:]]
    return (
        entry.score <= floor + 1e-9
        and statistics.fmean(value or 0.0 for value in returns) > 0
        and (median_gain(entry, "outcome") or 0.0) <= IMPROVING
        and not any(milestone_dynamics(entry.results, name) == "rising" for name in milestones_of(entry))
    )


def learner_fault(entry: Entry) -> str | None:
    """Describe how the learner failed on any seed, by diverging or by not changing its policy, or return None.

    Such a failure says nothing about the quality of the design's programs.
    """
    for result in entry.results:
        if result.status == "nonfinite_learner":
            return "the learner diverged"
        if result.status == "ok" and result.drift is not None and result.drift < _MIN_DRIFT:
            updated = any(point.learner_metrics for point in result.curve)
            return "the learner's updates did not move its policy" if updated else "the learner made no update"
    return None
