"""Learning dynamics (C.1): what a lane's curve says of whether it is still getting anywhere."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np

from farl_jax.designs.results import Checkpoint, LaneResult
from farl_jax.runs.entries import Entry

Dynamics = Literal["rising", "collapse", "plateau", "inconclusive", "high_variance"]
IMPROVING = 1e-3
_STILL = 1e-4  # the drift below which the actor has not learned at all


def quarter_means(values: Sequence[float]) -> tuple[float, float]:
    quarter = max(1, len(values) // 4)
    return statistics.fmean(values[:quarter]), statistics.fmean(values[-quarter:])


def gain(values: Sequence[float | None]) -> float | None:
    """g = (b - a) / max(1, |a|, |b|, max - min) for first- and last-quarter means; None without four values."""
    known = [value for value in values if value is not None and math.isfinite(value)]
    if len(known) < 4:
        return None
    first, last = quarter_means(known)
    return (last - first) / max(1, abs(first), abs(last), max(known) - min(known))


def median_gain(entry: Entry, quantity: Literal["episode_return", "outcome"]) -> float | None:
    gains = [gain([getattr(point, quantity) for point in result.curve]) for result in entry.results]
    known = [value for value in gains if value is not None]
    return statistics.median(known) if known else None


def window(episodes: int) -> int:
    return min(max(10, episodes // 4), max(1, episodes // 2))


def trend(early: float, late: float, episodes: int) -> Dynamics:
    """From a milestone's rates in the first and the last window of a lane's `episodes`."""
    if episodes < 40:
        return "inconclusive"
    change, band = late - early, 1.96 * math.sqrt((early * (1 - early) + late * (1 - late)) / window(episodes))
    if change - band > 0.05:
        return "rising"
    if change + band < -0.05:
        return "collapse"
    return "plateau" if abs(change) <= min(0.05, band) else "inconclusive"


def across_seeds(trends: Sequence[Dynamics], rates: Sequence[float]) -> Dynamics:
    if max(rates) - min(rates) >= 0.35 - 1e-9:
        return "high_variance"
    commonest, count = Counter(trends).most_common(1)[0]
    return commonest if 2 * count > len(trends) else "inconclusive"


def window_rates(curve: Sequence[Checkpoint], milestone: str) -> tuple[float, float, int]:
    """The early and late rates, and the episodes in all. A checkpoint's episodes count as alike."""
    points = [point for point in curve if point.episodes]
    ends = np.cumsum([0, *(point.episodes for point in points)])
    reached = np.cumsum([0, *(point.episodes * point.milestones[milestone] for point in points)])
    total, width = int(ends[-1]), window(int(ends[-1]))
    first, before_last = np.interp([width, total - width], ends, reached)
    early, late = np.clip([first / width, (reached[-1] - before_last) / width], 0, 1).round(9).tolist()
    return early, late, total


def milestone_dynamics(results: Sequence[LaneResult], milestone: str) -> Dynamics:
    windows = [window_rates(result.curve, milestone) for result in results]
    return across_seeds([trend(*rates) for rates in windows], [late for _, late, _ in windows])


def milestones_of(entry: Entry) -> list[str]:
    return next((list(result.score.milestones) for result in entry.results if result.score), [])


def late_rate(result: LaneResult, milestone: str) -> float:
    """The better of a lane's late rate in training and its deterministic policy's."""
    return max(window_rates(result.curve, milestone)[1], result.score.rate(milestone) if result.score else 0.0)


def is_farmed(entry: Entry) -> bool:
    """A positive return, with no outcome, and with neither the outcome nor any milestone improving."""
    returns = [point.episode_return for result in entry.results for point in result.curve[-1:]]
    return (
        entry.score <= 1e-12
        and statistics.fmean(value or 0.0 for value in returns) > 0
        and (median_gain(entry, "outcome") or 0.0) <= IMPROVING
        and not any(milestone_dynamics(entry.results, name) == "rising" for name in milestones_of(entry))
    )


def learner_fault(entry: Entry) -> str | None:
    """What is wrong with the learner itself, whatever the programs are worth."""
    for result in entry.results:
        if result.status == "nonfinite_learner":
            return "the learner diverged"
        if result.status == "ok" and result.drift is not None and result.drift < _STILL:
            updated = any(point.learner_metrics for point in result.curve)
            return "the learner's updates did not move its policy" if updated else "the learner made no update"
    return None
