"""Summarises what each term of a reward pays in some episodes, and whether the reward agrees with the evaluator."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from farl_jax.programs.contract import is_summed
from farl_jax.proposers.examiner import Payments

_SILENT = 1e-9  # A smooth term far from its target is this small, and teaches no more than one that is zero.


class TermStatistics(NamedTuple):
    """One term of a reward in some episodes.

    Attributes:
        name: The term's name.
        mean: Its weighted mean per step.
        sd: Its weighted standard deviation over the steps.
        fires: The share of the steps in which its size is above `_SILENT`.
    """

    name: str
    mean: float
    sd: float
    fires: float


class Agreement(NamedTuple):
    """Of some `pairs` of a better and a worse episode, the `share` in which the better one is paid more."""

    share: float
    pairs: int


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


def agreement(paid: np.ndarray, progress: np.ndarray) -> Agreement | None:
    """Compare the episodes' pay with their progress, or return None if all made the same. Equal pay counts half."""
    signs = np.sign(paid[:, None] - paid[None])[progress[:, None] > progress[None]]
    return Agreement(float(signs.mean() + 1) / 2, len(signs)) if len(signs) else None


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
    return [TermStatistics(name, x.mean(), x.std(), np.mean(np.abs(x) > _SILENT).item()) for name, x in terms.items()]
