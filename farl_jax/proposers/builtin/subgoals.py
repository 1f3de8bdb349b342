"""Works out, for each milestone and for success, which event stands for it and what leads there."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from farl_jax.proposers.builtin import signals
from farl_jax.proposers.builtin.association import Ranked, Regression
from farl_jax.proposers.builtin.events import best_cuts, matching_events
from farl_jax.proposers.builtin.features import Feature, distance_to_place
from farl_jax.proposers.builtin.quantities import Quantity
from farl_jax.proposers.builtin.routes import route
from farl_jax.proposers.builtin.signals import Signal
from farl_jax.proposers.direction import correlation
from farl_jax.runs.episodes import Episodes

_LEAST_MATCH = 0.4  # An event that correlates less with a flag does not stand for it.
_EXAMPLES = 24  # What leads to a subgoal is learned from this many of the quickest approaches.
_FAILURES = 64  # Dead ends are looked for in this many of the probe's episodes.
_MAX_POINTS = 4  # Places and routes are looked for in this many moving points.


class Guide(NamedTuple):
    """A feature that moves one way as a subgoal comes nearer.

    Attributes:
        feature: The feature.
        gap: Its usual value at the subgoal, less its usual value where the approach begins.
        steadiness: From 0 to 1, how closely it follows the share of an approach that is done.
        rarity: From 0 to 1, how unusual its value at the subgoal is.
        plausible: Whether it is what the subgoal's event tests, or a distance between points that shrinks. The others
            may follow a few approaches by chance.
    """

    feature: Feature
    gap: float
    steadiness: float
    rarity: float
    plausible: bool


class Subgoal(NamedTuple):
    """A milestone, or success, that some episodes have reached.

    Attributes:
        name: The milestone's name, or `success`.
        events: The events that match it, best first.
        guides: The features that lead from the subgoal before to this one.
        nearness: The regression of the share of an approach that is done on the features, or None without any.
    """

    name: str
    events: list[Ranked]
    guides: list[Guide]
    nearness: Regression | None


def successes(episodes: Episodes, horizon: int) -> np.ndarray:
    """Tell which episodes succeeded. None did if the outcome is a matter of degree alone.

    A graded outcome has successes if many episodes share an outcome, as they do at a time limit or a lesser goal, and
    some do better. Where outcomes take few values, only the highest is a success. It also has them if a wide gap
    separates the best episodes from the others, and all of those end early.
    """
    if not episodes.graded:
        return episodes.outcome > 0
    levels, counts = np.unique(episodes.outcome.round(5), return_counts=True)
    common = levels[counts >= max(3, 0.15 * counts.sum())]
    if len(levels) == 1:
        return np.zeros(len(episodes.outcome), bool)
    if not common.size:
        gaps = np.diff(levels)
        best = episodes.outcome.round(5) > levels[gaps.argmax()]
        return best & (gaps.max() > 0.2 * gaps.sum() and best.sum() >= 3 and episodes.length[best].max() < horizon)
    better = episodes.outcome.round(5) > common[0]
    if len(levels) <= 4 or (better.any() and np.median(episodes.length[better]) == horizon):
        return episodes.outcome > levels[0] + 0.7 * (levels[-1] - levels[0])
    return better


def find_subgoals(
    flags: dict[str, np.ndarray],
    events: Sequence[Signal],
    features: Sequence[Feature],
    quantities: Sequence[Quantity],
    episodes: Episodes,
    horizon: int,
    probe_steps: int,
) -> list[Subgoal]:
    """Return a subgoal for each of the `flags` [episodes] that an event matches, in their order.

    The first `probe_steps` of the `episodes` are those of random actions.
    """
    points = sorted((q for q in quantities if q.kind == "point" and q.moves.any()), key=lambda q: -q.mobility)[
        :_MAX_POINTS
    ]
    subgoals, begun = list[Subgoal](), np.ones(len(episodes.obs), bool)
    for name, reached in flags.items():
        if reached.all() or not reached.any():
            continue
        places = [_place(point, name, reached, episodes, horizon) for point in points]
        matches = matching_events(events, [*features, *places], reached, episodes, horizon)
        if not (matches := [match for match in matches if match.correlation > _LEAST_MATCH]):
            continue
        done = signals.happened_before(event := matches[0].signal, episodes)
        approaches = _approaches(begun & ~done, event, reached, episodes)
        candidates = list(features)
        in_probe = ~reached & (episodes.starts < probe_steps)
        failures = _stretches(begun & ~done, in_probe, episodes)[:_FAILURES]
        for point in points if approaches else ():
            where = np.median(point.values[1, [steps[-1] for steps in approaches]], axis=0)
            candidates += filter(
                None, [distance_to_place(point, where, f"{name}_place"), route(point, approaches[0], failures, name)]
            )
        subgoals.append(Subgoal(name, matches, *_leads(candidates, event, approaches, begun & ~done)))
        begun = done
    return subgoals


def _place(point: Quantity, name: str, reached: np.ndarray, episodes: Episodes, horizon: int) -> Feature:
    """Return a point's distance from the place where the flagged episodes end, or else that they alone visit."""
    values, last = point.values[1], (np.cumsum(episodes.length) - 1)[reached]
    places = [np.median(values[last], axis=0)]
    for start, end in list(zip(episodes.starts[reached], last, strict=True))[:4]:
        places += list(values[np.linspace(start, end, 13)[1:].astype(int)])
    nearest = [np.minimum.reduceat(np.sum((values - place[None]) ** 2, axis=1), episodes.starts) for place in places]
    scores, inside, _ = best_cuts(-np.sqrt(nearest), reached)
    scores[0] += 0.1 * (np.median(episodes.length[reached]) < horizon)
    # Of places that match equally well, the flagged episodes pass closest to the best.
    return distance_to_place(point, places[np.lexsort((inside, scores.round(2)))[-1]], f"{name}_place")


def _approaches(stage: np.ndarray, event: Signal, reached: np.ndarray, episodes: Episodes) -> list[np.ndarray]:
    """Return the steps of the quickest stretches of the `stage` [steps] that end with the event in flagged episodes."""
    return sorted((s for s in _stretches(stage, reached, episodes) if event.values[s[-1]]), key=len)[:_EXAMPLES]


def _stretches(stage: np.ndarray, chosen: np.ndarray, episodes: Episodes) -> list[np.ndarray]:
    """Return the steps that each of the `chosen` episodes spent in the `stage`, if those are more than two."""
    by_episode = itertools.compress(np.split(np.arange(len(stage)), episodes.starts[1:]), chosen)
    return [in_stage for steps in by_episode if len(in_stage := steps[stage[steps]]) > 2]


def _leads(
    features: Sequence[Feature], event: Signal, approaches: list[np.ndarray], stage: np.ndarray
) -> tuple[list[Guide], Regression | None]:
    """Return a subgoal's guides and its regression of nearness, given its approaches and the steps of its stage."""
    # A feature that changes alike in every step is a clock, and one with few values is the subgoal's own flag.
    features = [f for f in features if _can_guide(f)]
    if not approaches or not features:
        return [], None
    steps, firsts, lasts = np.concatenate(approaches), [a[0] for a in approaches], [a[-1] for a in approaches]
    done = np.concatenate([np.arange(len(approach)) / len(approach) for approach in approaches])
    guides = []
    for feature in features:
        before = feature.values[0]
        gap = float(np.median(before[lasts]) - np.median(before[firsts]))
        steadiness = np.sign(gap) * float(correlation(before[steps], done))
        # This is the share of the stage's steps that fall short of the value that three quarters of approaches reach.
        rarity = np.mean(np.sign(gap) * before[stage] < np.quantile(np.sign(gap) * before[lasts], 0.25))
        if steadiness > 0:
            shrinks = feature.form == "distance" and feature.sources[0].kind == "point" and gap < 0
            plausible = shrinks or feature.code(signals.AFTER) in event.code
            guides.append(Guide(feature, gap, float(steadiness), float(rarity**4), plausible))
    squares = [_squared(feature) for feature in features if feature.form == "level"]
    predictors = np.array([feature.values[0, steps] for feature in [*features, *squares]], float)
    nearness = Regression([signals.change(feature) for feature in [*features, *squares]], predictors, done)
    return guides, nearness


def _can_guide(feature: Feature) -> bool:
    change = feature.after - feature.values[0]
    return bool(change.std() > 0.05 * abs(change.mean()) and len(np.unique(feature.after[::7])) > 2)


def _squared(feature: Feature) -> Feature:
    return Feature(f"{feature.name}_squared", f"{feature.template} ** 2", feature.values**2, "level", feature.sources)
