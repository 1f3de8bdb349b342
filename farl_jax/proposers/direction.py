"""Detects a reversed reward: one that gives the probe's worst episodes the highest return.

`CheckedProposer` sends such a reward back for repair before any training is spent on it.
"""

import numpy as np

from farl_jax.programs.contract import is_summed
from farl_jax.programs.program import Program, episode_sums
from farl_jax.tasks.rollouts import Rollouts

# With fewer episodes than this, no reward is called reversed.
_MIN_EPISODES = 16
# A return whose correlation with the outcome is at most this counts as reversed.
_REVERSED = -0.8


def correlation(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the Pearson correlation of each row of `a` [..., n] with `b` [n], or 0 where either is constant."""
    a, b = np.asarray(a, float), np.asarray(b, float)
    centred_a, centred_b = a - a.mean(axis=-1, keepdims=True), b - b.mean()
    scale = np.linalg.norm(centred_a, axis=-1) * np.linalg.norm(centred_b)
    varies = (np.ptp(a, axis=-1) > 1e-6 * np.abs(a).max(axis=-1)) & (scale > 0)
    return np.where(varies, centred_a @ centred_b / np.where(varies, scale, 1), 0.0)


def partial_correlation(returns: np.ndarray, outcome: np.ndarray, length: np.ndarray) -> float:
    """Return the partial correlation of returns with outcomes, controlling for length. All arrays are [episodes].

    If the outcome grows with the episode's length, any cost per step is negatively correlated with it. Removing the
    effect of length keeps such a cost from being taken for a reversal.
    """

    def without_length(values: np.ndarray) -> np.ndarray:
        basis = np.stack([np.ones(len(length)), length], axis=1)
        residual = values - basis @ np.linalg.lstsq(basis, values)[0]
        return residual if residual.std() > 1e-3 * values.std() > 0 else np.zeros(len(length))

    return float(correlation(without_length(returns.astype(float)), without_length(outcome.astype(float))))


def reversed_terms(term_sums: dict[str, np.ndarray], outcome: np.ndarray, length: np.ndarray) -> tuple[str, ...]:
    """Return the names of the terms that make a reward reversed, or an empty tuple if it is not reversed.

    `term_sums` has each weighted term's sum per episode; all arrays are [episodes]. If their total is reversed, the
    result is every term that is reversed by itself, or else the term that agrees least with the outcome.
    """
    total = np.sum(list(term_sums.values()), axis=0)
    if (
        len(outcome) < _MIN_EPISODES
        or not np.isfinite(total).all()
        or partial_correlation(total, outcome, length) > _REVERSED
    ):
        return ()
    agreements = {name: partial_correlation(sums, outcome, length) for name, sums in term_sums.items()}
    return tuple(name for name, value in agreements.items() if value <= max(_REVERSED, min(agreements.values())))


def reversed_terms_on_probe(program: Program, weights: dict[str, float], probe: Rollouts) -> tuple[str, ...]:
    """Return the reversed terms of a weighted reward program, which must have been checked on this probe."""
    sums = episode_sums(program)
    outcome, length = probe.outcome[: sums.shape[1]], probe.length[: sums.shape[1]]
    if np.ptp(outcome) == 0:
        return ()
    term_sums = {
        name: weights.get(name, 1.0) * row for name, row in zip(program.terms, sums, strict=True) if is_summed(name)
    }
    return reversed_terms(term_sums, outcome, length)
