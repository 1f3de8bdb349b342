"""Finds, for each limit of the evaluator, the signal through which a reward can move that metric."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from farl_jax.proposers.builtin import signals
from farl_jax.proposers.builtin.features import Feature
from farl_jax.proposers.builtin.quantities import Quantity
from farl_jax.proposers.builtin.signals import Signal, episode_sums
from farl_jax.proposers.direction import correlation
from farl_jax.proposers.request import MetricDescription
from farl_jax.runs.episodes import Episodes

Total = Literal["mean", "sum", "max"]
_LEAST_CORRELATION = 0.5
_LEAST_EPISODES = 8
_CONTENDERS = 30


class Lever(NamedTuple):
    """A signal whose total over an episode predicts a metric, as `intercept + slope * total`.

    Attributes:
        metric: The metric's name.
        limits: Its least and its greatest permitted mean. Either may be None.
        signal: The signal.
        total: How the signal's values in an episode are combined.
        intercept: The predicted metric at a total of 0.
        slope: The metric's change for each unit of the total.
        scale: A change of the metric that matters: the larger of its limits and its standard deviation.
        usual: The metric's mean in the better half of the episodes.
    """

    metric: str
    limits: tuple[float | None, ...]
    signal: Signal
    total: Total
    intercept: float
    slope: float
    scale: float
    usual: float


def find_levers(
    metrics: Mapping[str, MetricDescription],
    features: Sequence[Feature],
    quantities: Sequence[Quantity],
    others: Sequence[Signal],
    episodes: Episodes,
) -> list[Lever]:
    """Return a lever for each metric that has a limit, and that some signal predicts well.

    `others` are signals to try besides those of the features, such as the effort and the events that end an episode.
    """
    limited = [(i, name, m.limits) for i, (name, m) in enumerate(metrics.items()) if m.limits != (None, None)]
    if not (limited and episodes.metrics.size):
        return []
    features = [*features, *(feature for q in quantities if q.size > 1 for feature in _summaries(q))]
    candidates = [*map(signals.level, features), *(signals.deviation(f) for f in features if f.form == "level")]
    totals = [(signal, *total) for signal in [*candidates, *others] for total in _totals(signal, episodes)]
    predictors, levers = np.array([values for *_, values in totals]), []
    for column, name, limits in limited:
        known = np.isfinite(episodes.metrics[:, column])
        target, outcome = episodes.metrics[known, column].astype(float), episodes.outcome[known]
        if known.sum() < _LEAST_EPISODES:
            continue
        strengths = np.abs(correlation(predictors[:, known], target)).round(4)
        if len(np.unique(target)) <= 2:  # Only an event can cause such a metric. Sums would merely follow the length.
            strengths *= [signal.values.dtype == bool and total == "sum" for signal, total, _ in totals]
        scale = max(float(target.std()), *(abs(limit) for limit in limits if limit is not None))
        usual = float(target[outcome >= np.median(outcome)].mean())
        found = []
        for i in np.argsort(-strengths, kind="stable")[: min(_CONTENDERS, np.sum(strengths >= _LEAST_CORRELATION))]:
            slope, intercept = np.polyfit(predictors[i, known], target, 1).tolist()
            signal, total, _ = totals[i]
            found.append(Lever(name, limits, signal, total, intercept, slope, scale, usual))
        levers += found[:1] if None in limits else _one_for_each_side(found, episodes)
    return levers


def _one_for_each_side(found: list[Lever], episodes: Episodes) -> list[Lever]:
    """Give a metric's two limits different signals where possible, since two terms on one signal would cancel.

    One is the event that a quantity is unusually large, such as a foot's time in the air. The other is from another
    quantity of the same size, such as the feet's contacts.
    """
    levels = [
        (lever, feature)
        for lever in found
        if (feature := lever.signal.feature) and lever.total == "mean" and lever.signal.name == feature.name
    ]
    for (main, first), (guard, second) in itertools.permutations(levels, 2):
        if first.sources == second.sources or [q.size for q in first.sources] != [q.size for q in second.sources]:
            continue
        edge = float(np.quantile(np.maximum.reduceat(second.after, episodes.starts), 0.75))
        if (event := signals.threshold(second, True, edge)).values.any():
            sides = [(guard.limits[0], None), (None, guard.limits[1])][:: 1 if guard.slope > 0 else -1]
            return [main._replace(limits=sides[0]), guard._replace(limits=sides[1], signal=event)]
    return found[:1]


def _summaries(quantity: Quantity) -> Iterator[Feature]:
    """Yield the mean and the largest of the magnitudes of a quantity's entries."""
    for name in ("mean", "max"):
        values = getattr(np, name)(np.abs(quantity.values), axis=2)
        yield Feature(f"{quantity.name}_{name}", f"jnp.{name}(jnp.abs({quantity.template}))", values, "norm")


def _totals(signal: Signal, episodes: Episodes) -> Iterator[tuple[Total, np.ndarray]]:
    sums = episode_sums(signal.values, episodes)
    yield "mean", sums / episodes.length
    yield "sum", sums
    if signal.values.dtype != bool:
        yield "max", np.maximum.reduceat(signal.values, episodes.starts)
