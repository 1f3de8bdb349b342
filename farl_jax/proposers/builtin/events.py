"""Searches for the events that tell which episodes reached a milestone or succeeded.

A proposer has only one flag per episode. An event matches a flag if it happens, at least once, in the flagged episodes
and in no others.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from farl_jax.proposers.builtin.association import Ranked
from farl_jax.proposers.builtin.features import Feature
from farl_jax.proposers.builtin.signals import AFTER, BEFORE, Signal, conjunction, threshold
from farl_jax.proposers.direction import correlation
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.interface import Discrete, Field, Interface

_BEAM_WIDTH = 6
# The maximum number of events that test a single cell of a categorical array. They are the least general events.
_MAX_CELLS = 400
# An event whose correlation with successful last steps exceeds this is taken to be what ends an episode.
_TERMINAL_CORRELATION = 0.9
# A conjunction of events must improve the correlation by more than this to justify its extra condition.
_GATE_COST = 0.02
# Of thresholds that match equally well, one with a narrow margin, or not on a short distance, loses up to this much.
# One on a fitted feature loses as much again.
_DOUBT = 0.01


def discrete_events(interface: Interface, counts: Sequence[Feature], episodes: Episodes) -> list[Signal]:
    """Return the events on categories and actions that are true at some steps and not at others, general ones first.

    Of several events that are true at exactly the same steps, only the first is kept.
    """
    distinct: dict[bytes, Signal] = {}
    for event in _discrete_events(interface, counts, episodes):
        if event.values.any() and not event.values.all():
            distinct.setdefault(np.packbits(event.values).tobytes(), event)
    return list(distinct.values())


def _discrete_events(interface: Interface, counts: Sequence[Feature], episodes: Episodes) -> Iterator[Signal]:
    categorical = [field for field in interface.fields if field.categories]
    for field in categorical:
        if not field.shape:
            yield from _equalities(field, AFTER, episodes.next_obs, "")
            yield from _equalities(field, BEFORE, episodes.obs, "was_")
    if isinstance(interface.actions, Discrete):
        for code, name in enumerate(interface.actions.names):
            yield Signal(name, f"step.action == {code}", episodes.action == code)
    for feature in counts:
        before, after = feature.values
        yield Signal(f"any_{feature.name.removesuffix('_count')}", f"{feature.code(AFTER)} > 0", after > 0)
        yield Signal(f"{feature.name}_rises", f"{feature.code(AFTER)} > {feature.code(BEFORE)}", after > before)
        yield Signal(f"{feature.name}_falls", f"{feature.code(AFTER)} < {feature.code(BEFORE)}", after < before)
    cells = (_equalities(field, AFTER, episodes.next_obs, "") for field in categorical if field.shape)
    yield from itertools.islice(itertools.chain.from_iterable(cells), _MAX_CELLS)


def _equalities(field: Field, observation: str, vectors: np.ndarray, prefix: str) -> Iterator[Signal]:
    """Yield the event "this cell has this category" for each cell and category."""
    cells = np.ascontiguousarray(field.read(vectors).reshape(len(vectors), -1).T)
    for index, codes in zip(np.ndindex(field.shape), cells, strict=True):
        name, subscript = "_".join([field.name, *map(str, index)]), str(list(index)) if index else ""
        for category, code in (field.categories or {}).items():
            if 0 < np.count_nonzero(equal := codes == code) < len(codes):
                yield Signal(f"{prefix}{name}_{category}", f"{observation}.{field.name}{subscript} == {code}", equal)


def best_cuts(highest: np.ndarray, flags: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the threshold on each row of `highest` [rows, n] above which the entries best match the `flags` [n].

    Return each row's correlation with the flags, its lowest value above the threshold and its highest value below it.
    """
    order = np.argsort(-highest, axis=1, kind="stable")
    values, n, flagged = np.take_along_axis(highest, order, axis=1), len(flags), flags.sum()
    hits, above = np.cumsum(flags[order], axis=1)[:, :-1], np.arange(1.0, n)
    scores = (n * hits - above * flagged) / np.sqrt(above * (n - above) * flagged * (n - flagged))
    scores = np.where(values[:, :-1] > values[:, 1:], scores, -1.0)
    rows, cut = np.arange(len(values)), scores.argmax(axis=1)
    return scores[rows, cut], values[rows, cut], values[rows, cut + 1]


def matching_events(
    events: Sequence[Signal], features: Sequence[Feature], reached: np.ndarray, episodes: Episodes, horizon: int
) -> list[Ranked]:
    """Return the events that best match the flags `reached` [episodes], best first.

    They are among `events`, thresholds on `features`, and conjunctions of up to three of those. If flagged episodes
    usually end early, a second search looks for an event that is true in their last step and in no other step. That is
    a much stricter test, which can identify the event from one episode. Its result is used if it matches well.
    """
    if reached.all() or not reached.any():
        return []
    if np.median(episodes.length[reached]) < horizon:
        # Split each episode into two segments, of which the second is its last step. Only that one can be flagged.
        lengths = np.stack([episodes.length - 1, np.ones_like(episodes.length)], axis=1).ravel()
        found = _beam_search(events, features, np.stack([np.zeros_like(reached), reached], axis=1).ravel(), lengths)
        if found and found[0].correlation > _TERMINAL_CORRELATION:
            return found
    return _beam_search(events, features, reached, episodes.length)


def _beam_search(
    events: Sequence[Signal], features: Sequence[Feature], reached: np.ndarray, lengths: np.ndarray
) -> list[Ranked]:
    """Search for the conjunctions whose occurrence in a segment of steps best matches `reached`.

    The steps are split into consecutive segments, and `lengths` and `reached` have one entry per segment.
    """
    segment_of = np.repeat(np.arange(len(reached)), lengths)
    event_values = np.array([event.values for event in events], bool).reshape(-1, len(segment_of))
    feature_values = np.array([feature.after for feature in features]).reshape(-1, len(segment_of))
    spreads = feature_values.std(axis=1) + 1e-12

    def best_within(steps: np.ndarray, count: int) -> list[Ranked]:
        """Return the best single events, counting only their occurrences at these steps."""
        present, starts = np.unique(segment_of[steps], return_index=True)
        happened = np.zeros((len(events), len(reached)), bool)
        happened[:, present] = np.logical_or.reduceat(event_values[:, steps], starts, axis=1)
        found = list(map(Ranked, events, correlation(happened, reached)))
        for sign in (1, -1):
            highest = np.full((len(features), len(reached)), -np.inf)
            highest[:, present] = np.maximum.reduceat(sign * feature_values[:, steps], starts, axis=1)
            scores, inside, outside = best_cuts(highest, reached)
            for i in np.argsort(-scores, kind="stable")[: 3 * _BEAM_WIDTH]:
                if scores[i] > 0 and np.isfinite(outside[i]):
                    near = sign < 0 and features[i].form != "level"
                    certainty = max(np.tanh((inside[i] - outside[i]) / spreads[i]), 0.9 * near)
                    event = threshold(features[i], sign > 0, sign * (inside[i] + outside[i]) / 2)
                    found.append(Ranked(event, scores[i] - _DOUBT * (1 - certainty + features[i].is_fitted)))
        return _best(found)[:count]

    results = beam = best_within(np.arange(len(segment_of)), _BEAM_WIDTH)
    for depth in (1, 2):
        conjunctions = [
            Ranked(conjunction(signal, other), narrowed - depth * _GATE_COST)
            for signal, score in beam
            if score < 1 - (depth + 0.5) * _GATE_COST and signal.values.any()
            for other, narrowed in best_within(np.flatnonzero(signal.values), 1)
            if narrowed - depth * _GATE_COST > score
        ]
        results, beam = results + conjunctions, _best(conjunctions)
    return [ranked for ranked in _best(results) if ranked.correlation > 0]


def _best(candidates: list[Ranked]) -> list[Ranked]:
    return sorted(candidates, key=lambda ranked: -round(ranked.correlation, 6))[:_BEAM_WIDTH]


def early_endings(features: Sequence[Feature], episodes: Episodes, horizon: int, failed: np.ndarray) -> list[Signal]:
    """Return up to two threshold events that appear to end the `failed` episodes, the most frequent first.

    Such a threshold is passed only in their last steps, at least five times, and in at least a tenth of those that end
    early.
    """
    is_last = np.zeros(len(episodes.obs), bool)
    is_last[(np.cumsum(episodes.length) - 1)[failed]] = True
    early_count, endings = np.count_nonzero(episodes.length[failed] < horizon), []
    if is_last.all():
        return []
    for feature in features:
        values = feature.after
        for above, edge in ((True, values[~is_last].max()), (False, values[~is_last].min())):
            beyond = values > edge if above else values < edge
            if np.count_nonzero(beyond) >= max(5, early_count / 10):
                nearest = values[beyond].min() if above else values[beyond].max()
                endings.append(threshold(feature, above, (edge + nearest) / 2))
    endings.sort(key=lambda signal: -np.count_nonzero(signal.values))
    return endings[:1] + [other for other in endings if (other.values & ~endings[0].values).any()][:1]
