"""Ranks signals by how they go with outcomes and milestones, which are known only for whole episodes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from farl_jax.proposers.builtin.signals import Feature, Signal, gate, threshold
from farl_jax.proposers.direction import correlation
from farl_jax.runs.episodes import Episodes

_BEAM = 6
_ENDS_IT = 0.9  # the correlation from which an event is taken to be what ends an episode
_GATE_COST = 0.01  # what a further condition must add to a correlation


class Ranked(NamedTuple):
    """A signal and its correlation with the target."""

    signal: Signal
    correlation: float


def episode_sums(values: np.ndarray, episodes: Episodes) -> np.ndarray:
    return np.add.reduceat(values.astype(float), episodes.starts, axis=-1)


def rank(signals: Sequence[Signal], target: np.ndarray, episodes: Episodes, per_step: bool) -> list[Ranked]:
    """By the strength with which each episode's sum of a signal, or its mean a step, follows the target."""
    divisor = episodes.length if per_step else 1
    scored = [Ranked(s, float(correlation(episode_sums(s.values, episodes) / divisor, target))) for s in signals]
    return sorted(scored, key=lambda ranked: -abs(ranked.correlation))


def rank_events(events: Sequence[Signal], reached: np.ndarray, episodes: Episodes, horizon: int) -> list[Ranked]:
    """Events, and gates of up to three, by how well "it happened at least once" matches `reached`.

    What ends an episode happens in its last step and in no other. That singles its event out from a few episodes,
    which many events would match as wholes.
    """
    if not events or np.ptp(reached.astype(float)) == 0:
        return []
    table = np.stack([event.values for event in events])
    whole = _matching(events, table, reached, episodes.length)
    if np.median(episodes.length[reached > 0]) == horizon:
        return whole
    parts = np.stack([episodes.length - 1, np.ones_like(episodes.length)], axis=1).ravel()
    last = _matching(events, table, np.stack([np.zeros_like(reached), reached], axis=1).ravel(), parts)
    return last if last and last[0].correlation > _ENDS_IT else whole


def _matching(events: Sequence[Signal], table: np.ndarray, reached: np.ndarray, lengths: np.ndarray) -> list[Ranked]:
    """`reached` has a flag for each run of steps of these `lengths`."""
    episode_of = np.repeat(np.arange(len(reached)), lengths)

    def scores(steps: np.ndarray) -> np.ndarray:
        """Of every event, when only these steps count."""
        present, starts = np.unique(episode_of[steps], return_index=True)
        happened = np.zeros((len(events), len(reached)), bool)
        happened[:, present] = np.logical_or.reduceat(table[:, steps], starts, axis=1)
        return correlation(happened, reached)

    def best(candidates: list[Ranked]) -> list[Ranked]:
        return sorted(candidates, key=lambda ranked: -round(ranked.correlation, 6))[:_BEAM]

    found = beam = best(list(map(Ranked, events, scores(np.arange(len(episode_of))))))
    for _ in range(2):
        gated = []
        for signal, score in beam:
            narrowed = scores(np.flatnonzero(signal.values)) - _GATE_COST
            if narrowed[i := int(narrowed.round(6).argmax())] > score:
                gated.append(Ranked(gate(signal, events[i]), narrowed[i]))
        found, beam = found + gated, best(gated)
    return [ranked for ranked in best(found) if ranked.correlation > 0]


def early_endings(features: Sequence[Feature], episodes: Episodes, horizon: int) -> list[Signal]:
    """Limits that only last steps pass, and that explain at least a tenth of the early endings."""
    last = np.zeros(len(episodes.obs), bool)
    last[np.cumsum(episodes.length) - 1] = True
    early, found = np.count_nonzero(episodes.length < horizon), []
    if last.all():
        return []
    for feature in features:
        values = feature.read(episodes.next_obs)
        for above, edge in ((True, values[~last].max()), (False, values[~last].min())):
            beyond = values > edge if above else values < edge
            if np.count_nonzero(beyond) >= max(5, early / 10):
                nearest = values[beyond].min() if above else values[beyond].max()
                found.append(threshold(feature, above, (edge + nearest) / 2, episodes))
    return sorted(found, key=lambda signal: -np.count_nonzero(signal.values))[:2]
