"""Relates signals to a target, such as the episodes' outcomes: one by one, or as a short weighted sum."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from farl_jax.proposers.builtin.signals import Signal, episode_sums
from farl_jax.proposers.direction import correlation
from farl_jax.runs.episodes import Episodes

_CONTENDERS = 6  # Each step of a fit draws among this many of the best signals.
_LEAST_GAIN = 0.1  # A further signal must explain this share of the variance that is left.
_NEGLIGIBLE = 0.01  # A signal is dropped if later ones leave it less than this share of the target's spread.
_GOOD_ENOUGH = 0.002  # A fit stops when only this share of the variance is left.


class Ranked(NamedTuple):
    """A signal and its correlation with the target."""

    signal: Signal
    correlation: float


def rank(signals: Sequence[Signal], target: np.ndarray, episodes: Episodes, per_step: bool) -> list[Ranked]:
    """Rank signals by the absolute correlation of their sum over each episode with `target` [episodes].

    If `per_step` is true, a signal's mean over the episode is used instead of its sum.
    """
    divisor = episodes.length if per_step else 1
    scored = [Ranked(s, float(correlation(episode_sums(s.values, episodes) / divisor, target))) for s in signals]
    return sorted(scored, key=lambda ranked: -abs(ranked.correlation))


def draw(ranked: Sequence[Ranked], rng: np.random.Generator, temperature: float) -> Ranked:
    """Sample one of the ranked signals, by a softmax over their absolute correlations."""
    strength = np.array([abs(entry.correlation) for entry in ranked]) / temperature
    odds = np.exp(strength - strength.max())
    return ranked[rng.choice(len(ranked), p=odds / odds.sum())]


class Regression(NamedTuple):
    """A target, and the signals from which to predict it.

    Attributes:
        signals: The signal that a reward would pay for, for each predictor.
        predictors: The values from which the target is predicted, of shape [signals, samples].
        target: The values to predict, of shape [samples].
    """

    signals: list[Signal]
    predictors: np.ndarray
    target: np.ndarray

    def fit(self, most: int, rng: np.random.Generator) -> list[tuple[Signal, float]]:
        """Return up to `most` signals with their least-squares coefficients, by forward selection.

        Each step draws among the signals that explain most of what is left, so that repeated fits differ.
        """
        centred = self.predictors - self.predictors.mean(axis=1, keepdims=True)
        target = self.target - self.target.mean()
        rows, left, chosen = centred.copy(), target.copy(), list[int]()
        usable = np.ptp(self.predictors, axis=1) > 1e-5 * np.abs(self.predictors).max(axis=1)
        while len(chosen) < most and left @ left > _GOOD_ENOUGH * (target @ target):
            # A signal that the chosen ones nearly determine would get a huge coefficient.
            usable &= np.sum(rows**2, axis=1) > 0.02 * np.sum(centred**2, axis=1)
            gains = np.where(usable, correlation(rows, left) ** 2, 0)
            best = np.argsort(-gains.round(6), kind="stable")[:_CONTENDERS]
            if not (best := best[gains[best] > (_LEAST_GAIN if chosen else 0)]).size:
                break
            odds = (1.001 - gains[best]) ** -4.0
            chosen.append(i := int(rng.choice(best, p=odds / odds.sum())))
            direction = rows[i] / np.linalg.norm(rows[i])
            rows, left = rows - np.outer(rows @ direction, direction), left - (left @ direction) * direction
            usable &= [signal.name != self.signals[i].name for signal in self.signals]
        coefficients = np.linalg.lstsq(centred[chosen].T, target)[0] if chosen else []
        return [
            (self.signals[i], float(value))
            for i, value in zip(chosen, coefficients, strict=True)
            if abs(value) * centred[i].std() > _NEGLIGIBLE * target.std()
        ]
