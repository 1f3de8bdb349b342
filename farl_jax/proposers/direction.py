"""Finds a reward whose direction is reversed: on the probe, it pays most where the outcome is worst."""

import numpy as np

from farl_jax.programs.contract import is_summed
from farl_jax.programs.program import Program, episode_sums
from farl_jax.tasks.rollouts import Rollouts

_FEWEST = 16
_REVERSED = -0.8


def correlation(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Pearson's, of each row of `a` with `b`; 0 where either is constant."""
    a, b = np.asarray(a, float), np.asarray(b, float)
    centred_a, centred_b = a - a.mean(axis=-1, keepdims=True), b - b.mean()
    scale = np.linalg.norm(centred_a, axis=-1) * np.linalg.norm(centred_b)
    varies = (np.ptp(a, axis=-1) > 1e-6 * np.abs(a).max(axis=-1)) & (scale > 0)
    return np.where(varies, centred_a @ centred_b / np.where(varies, scale, 1), 0.0)


def agreement(paid: np.ndarray, outcome: np.ndarray, length: np.ndarray) -> float:
    """The correlation of what episodes were paid with their outcome, once their length is allowed for.

    Any cost a step goes against an outcome that grows with time, and is no reversal for that.
    """

    def rest(values: np.ndarray) -> np.ndarray:
        basis = np.stack([np.ones(len(length)), length], axis=1)
        left = values - basis @ np.linalg.lstsq(basis, values)[0]
        return left if left.std() > 1e-3 * values.std() > 0 else np.zeros(len(length))

    return float(correlation(rest(paid.astype(float)), rest(outcome.astype(float))))


def reversed_terms(paid: dict[str, np.ndarray], outcome: np.ndarray, length: np.ndarray) -> tuple[str, ...]:
    """If the return runs against the outcome, the terms that do so too, or else the one that is nearest to it."""
    total = np.sum(list(paid.values()), axis=0)
    if len(outcome) < _FEWEST or not np.isfinite(total).all() or agreement(total, outcome, length) > _REVERSED:
        return ()
    shares = {name: agreement(sums, outcome, length) for name, sums in paid.items()}
    return tuple(name for name, share in shares.items() if share <= max(_REVERSED, min(shares.values())))


def reversal(program: Program, weights: dict[str, float], probe: Rollouts) -> tuple[str, ...]:
    """The reversed terms of a program that was checked on this probe."""
    sums = episode_sums(program)
    outcome, length = probe.outcome[: sums.shape[1]], probe.length[: sums.shape[1]]
    if np.ptp(outcome) == 0:
        return ()
    paid = {
        name: weights.get(name, 1.0) * row for name, row in zip(program.terms, sums, strict=True) if is_summed(name)
    }
    return reversed_terms(paid, outcome, length)
