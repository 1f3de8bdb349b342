"""Summarises what each term of a reward pays in some episodes, and whether the reward agrees with the evaluator."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from farl_jax.programs.contract import is_summed
from farl_jax.proposers.examiner import Payments


class TermStatistics(NamedTuple):
    """One term of a reward in some episodes.

    Attributes:
        name: The term's name.
        mean: Its weighted mean per step.
        sd: Its weighted standard deviation over the steps.
        fires: The share of the steps in which it is not zero.
        agreement: The `agreement` of its sums with the evaluator.
    """

    name: str
    mean: float
    sd: float
    fires: float
    agreement: float | None


def weighted_terms(payments: Payments, weights: Mapping[str, float]) -> dict[str, np.ndarray]:
    """Return each term's weighted values [steps], without those that a weight of 0 switches off."""
    return {name: weights.get(name, 1) * values for name, values in payments.terms.items() if weights.get(name, 1)}


def rewards(payments: Payments, weights: Mapping[str, float]) -> np.ndarray:
    """Return the reward of each step."""
    summed = [values for name, values in weighted_terms(payments, weights).items() if is_summed(name)]
    return np.sum([np.zeros(len(payments.stops)), *summed], axis=0)


def returns(payments: Payments, values: np.ndarray) -> np.ndarray:
    """Sum values [steps] over each episode."""
    return np.add.reduceat(values, payments.episodes.starts, dtype=float)


def agreement(paid: np.ndarray, progress: np.ndarray) -> float | None:
    """Return the share of the pairs of a better and a worse episode in which the better one is paid more.

    Equal pay counts half. The result is None if all episodes made the same progress.
    """
    is_better = progress[:, None] > progress[None]
    return float(np.mean(np.sign(paid[:, None] - paid[None])[is_better]) + 1) / 2 if is_better.any() else None


def until_stop(payments: Payments) -> Payments:
    """Cut each episode after the step at which the reward's own `end_episode` would end it."""
    episodes, earlier = payments.episodes, np.cumsum(payments.stops) - payments.stops
    kept = earlier == np.repeat(earlier[episodes.starts], episodes.length)
    steps = {name: getattr(episodes, name)[kept] for name in ("obs", "action", "next_obs")}
    shorter = dataclasses.replace(episodes, **steps, length=returns(payments, kept).astype(int))
    return Payments(shorter, {name: values[kept] for name, values in payments.terms.items()}, payments.stops[kept])


def term_statistics(payments: Payments, weights: Mapping[str, float]) -> list[TermStatistics]:
    """Return the statistics of each term, and then those of the whole reward under the name `(the reward)`."""
    terms = weighted_terms(payments, weights) | {"(the reward)": rewards(payments, weights)}
    progress = payments.episodes.progress
    return [
        TermStatistics(name, x.mean(), x.std(), np.mean(x != 0).item(), agreement(returns(payments, x), progress))
        for name, x in terms.items()
    ]
