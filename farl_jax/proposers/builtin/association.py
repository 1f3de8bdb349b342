"""Ranks signals by their correlation with outcomes and milestones, for `analysis`.

A proposer knows outcomes and milestones only for whole episodes, so each signal is first reduced to one value per
episode.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from farl_jax.proposers.builtin.signals import Feature, Signal, conjunction, threshold
from farl_jax.proposers.direction import correlation
from farl_jax.runs.episodes import Episodes

_BEAM_WIDTH = 6
# An event whose correlation with successful last steps exceeds this is taken to be what ends an episode.
_TERMINAL_CORRELATION = 0.9
# A conjunction of events must improve the correlation by more than this to justify its extra condition.
_GATE_COST = 0.01


class Ranked(NamedTuple):
    """A signal and its correlation with the target."""

    signal: Signal
    correlation: float


def episode_sums(values: np.ndarray, episodes: Episodes) -> np.ndarray:
    """Sum values of shape [..., steps] over each episode, giving [..., episodes]."""
    return np.add.reduceat(values.astype(float), episodes.starts, axis=-1)


def rank(signals: Sequence[Signal], target: np.ndarray, episodes: Episodes, per_step: bool) -> list[Ranked]:
    """Rank signals by the absolute correlation of their sum over each episode with `target` [episodes].

    If `per_step` is true, a signal's mean over the episode is used instead of its sum.
    """
    divisor = episodes.length if per_step else 1
    scored = [Ranked(s, float(correlation(episode_sums(s.values, episodes) / divisor, target))) for s in signals]
    return sorted(scored, key=lambda ranked: -abs(ranked.correlation))


def rank_events(events: Sequence[Signal], reached: np.ndarray, episodes: Episodes, horizon: int) -> list[Ranked]:
    """Return the events, and conjunctions of up to three, that best predict the flags `reached` [episodes].

    An event predicts the flag if it happened at least once in the episode.

    If flagged episodes usually end early, a second search looks for an event that is true in their last step and in no
    other step. That is a much stricter test, which can identify the event from a few episodes, where many events would
    match the episodes as wholes. Its result is used if it matches well.
    """
    if not events or np.ptp(reached.astype(float)) == 0:
        return []
    event_values = np.stack([event.values for event in events])
    by_episode = _beam_search(events, event_values, reached, episodes.length)
    if np.median(episodes.length[reached > 0]) == horizon:
        return by_episode
    # Split each episode into two segments, of which the second is its last step. Only that one can be flagged.
    segment_lengths = np.stack([episodes.length - 1, np.ones_like(episodes.length)], axis=1).ravel()
    by_last_step = _beam_search(
        events, event_values, np.stack([np.zeros_like(reached), reached], axis=1).ravel(), segment_lengths
    )
    return by_last_step if by_last_step and by_last_step[0].correlation > _TERMINAL_CORRELATION else by_episode


def _beam_search(
    events: Sequence[Signal], event_values: np.ndarray, reached: np.ndarray, lengths: np.ndarray
) -> list[Ranked]:
    """Search for the conjunctions of events whose occurrence in a segment of steps best matches `reached`.

    `event_values` is [events, steps]. The steps are split into consecutive segments, and `lengths` and `reached` have
    one entry per segment.
    """
    segment_of = np.repeat(np.arange(len(reached)), lengths)

    def scores(steps: np.ndarray) -> np.ndarray:
        """Return every event's correlation with `reached`, counting only its occurrences at these steps."""
        present, starts = np.unique(segment_of[steps], return_index=True)
        happened = np.zeros((len(events), len(reached)), bool)
        happened[:, present] = np.logical_or.reduceat(event_values[:, steps], starts, axis=1)
        return correlation(happened, reached)

    def best(candidates: list[Ranked]) -> list[Ranked]:
        return sorted(candidates, key=lambda ranked: -round(ranked.correlation, 6))[:_BEAM_WIDTH]

    results = beam = best(list(map(Ranked, events, scores(np.arange(len(segment_of))))))
    for _ in range(2):
        conjunctions = []
        for signal, score in beam:
            narrowed = scores(np.flatnonzero(signal.values)) - _GATE_COST
            if narrowed[i := int(narrowed.round(6).argmax())] > score:
                conjunctions.append(Ranked(conjunction(signal, events[i]), narrowed[i]))
        results, beam = results + conjunctions, best(conjunctions)
    return [ranked for ranked in best(results) if ranked.correlation > 0]


def early_endings(features: Sequence[Feature], episodes: Episodes, horizon: int) -> list[Signal]:
    """Return up to two threshold events that appear to end episodes, the most frequent first.

    Such a threshold is passed only in last steps, at least five times, and in at least a tenth as many episodes as end
    early.
    """
    is_last = np.zeros(len(episodes.obs), bool)
    is_last[np.cumsum(episodes.length) - 1] = True
    early_count, endings = np.count_nonzero(episodes.length < horizon), []
    if is_last.all():
        return []
    for feature in features:
        values = feature.read(episodes.next_obs)
        for above, edge in ((True, values[~is_last].max()), (False, values[~is_last].min())):
            beyond = values > edge if above else values < edge
            if np.count_nonzero(beyond) >= max(5, early_count / 10):
                nearest = values[beyond].min() if above else values[beyond].max()
                endings.append(threshold(feature, above, (edge + nearest) / 2, episodes))
    return sorted(endings, key=lambda signal: -np.count_nonzero(signal.values))[:2]
