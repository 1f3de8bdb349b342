"""Retention (C.1): which designs train deeper, for competitiveness, learning potential or experimental value."""

import itertools
import math
import statistics
from collections.abc import Collection, Sequence

from farl_jax.methods.farl.learning_curves import (
    IMPROVING,
    is_farmed,
    late_rate,
    median_gain,
    milestone_dynamics,
    milestones_of,
)
from farl_jax.proposers.request import MILESTONE
from farl_jax.runs.entries import Entry

# The paper keeps every design that has a reason. A wave has fixed places, which go to the reasons in this order.
_TURNS = ("competitive", "competitive", "potential", "experimental")


def band(scores: Sequence[float]) -> tuple[float, float]:
    """The mean, less and plus half a standard error. Fewer than three scores cannot rule a design out."""
    mean = statistics.fmean(scores)
    if len(scores) < 3:
        return mean, math.inf
    half = 0.5 * statistics.stdev(scores) / math.sqrt(len(scores))
    return mean - half, mean + half


def competitive(scores: Sequence[Sequence[float]], bounded: bool) -> list[bool]:
    """On a bounded task any positive score counts; otherwise a band must reach the best lower end."""
    if bounded:
        return [max(seeds) > 1e-12 for seeds in scores]
    bands = list(map(band, scores))
    return [upper >= max(lower for lower, _ in bands) for _, upper in bands]


def followed_stage(entry: Entry) -> str | None:
    """The milestone that the design's prediction names, or else the furthest that it has reached."""
    metric = entry.origin.prediction.metric if entry.origin.prediction else ""
    if metric.startswith(MILESTONE):
        return metric.removeprefix(MILESTONE)
    reached = [name for name in milestones_of(entry) if any(late_rate(r, name) > 1e-6 for r in entry.results)]
    return reached[-1] if reached else None


def potential(entry: Entry) -> tuple[float, ...] | None:
    """None without any. Otherwise larger for more: the furthest rising milestone first, then a rising outcome."""
    stage, training = followed_stage(entry), median_gain(entry, "episode_return")
    live = (
        stage is not None
        and any(late_rate(result, stage) > 1e-6 for result in entry.results)
        and milestone_dynamics(entry.results, stage) not in ("plateau", "collapse")
    )
    improving = training is None or training > IMPROVING  # a curve that is too short is no evidence against
    if is_farmed(entry) or not (live or improving):
        return None
    stages = enumerate(milestones_of(entry), 1)
    rising = max((i for i, name in stages if milestone_dynamics(entry.results, name) == "rising"), default=0)
    return rising, median_gain(entry, "outcome") or 0.0, live, training or 0.0


def too_shallow(entry: Entry) -> bool:
    return bool(entry.origin.prediction and entry.steps < entry.origin.prediction.min_steps)


def retained(entries: list[Entry], bounded: bool, needed: Collection[str]) -> list[tuple[Entry, str]]:
    """Of sound entries of one depth, best first, those with a reason to go on, in the order of their claims."""
    strong = competitive([entry.outcomes for entry in entries], bounded)
    promise = {entry.design.id: value for entry in entries if (value := potential(entry))}
    queues = {
        "competitive": list(itertools.compress(entries, strong)),
        "potential": sorted(
            (e for e in entries if e.design.id in promise), key=lambda e: promise[e.design.id], reverse=True
        ),
        "experimental": [entry for entry in entries if entry.design.id in needed or too_shallow(entry)],
    }
    kept: dict[str, tuple[Entry, str]] = {}
    for reason in _TURNS * len(entries):
        if entry := next((entry for entry in queues[reason] if entry.design.id not in kept), None):
            kept[entry.design.id] = entry, reason
    return list(kept.values())


def top_third(entries: list[Entry]) -> list[tuple[Entry, str]]:
    """Ablation A3's rule, on entries that come best first."""
    return [(entry, "competitive") for entry in entries[: math.ceil(len(entries) / 3)]]
