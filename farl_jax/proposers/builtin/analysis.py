"""What the evidence says of a task: the material from which rewards and observations are drawn."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from farl_jax.proposers.builtin import signals
from farl_jax.proposers.builtin.association import Ranked, early_endings, rank, rank_events
from farl_jax.proposers.builtin.hints import hinted_fields
from farl_jax.proposers.builtin.relations import chains, without_echoes
from farl_jax.proposers.builtin.signals import Feature, Signal
from farl_jax.proposers.request import Evidence
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.interface import Box

_MAX_STEPS = 120_000  # analysed, so that time and memory do not grow with the budget


class Approach(NamedTuple):
    """A chain's signals: the change of its reach, the reach's closeness, and the change of any carry."""

    reach: Signal
    closeness: Signal
    carry: Signal | None


@dataclass(frozen=True)
class Analysis:
    """Each list is ranked, best first.

    `drivers` are dense signals that go with the outcome; `stages`, for each milestone and for a yes-or-no
    outcome, the events that match it; `postures`, deviations that go against the outcome; `endings`, limits
    at which episodes end. `longevity` is the outcome's correlation with the episode's length. `milestones`
    has the stages by name, and `hinted` the fields that the user named. When `blind`, all episodes did alike.
    `chains` has the distances that bring a driven point to a thing, and that thing to a place.
    """

    features: list[Feature]
    drivers: list[Ranked]
    stages: list[list[Ranked]]
    postures: list[Ranked]
    endings: list[Signal]
    effort: Signal | None
    ends_early: bool
    longevity: float
    graded: bool
    probe_steps: int
    milestones: dict[str, list[Ranked]]
    hinted: list[str]
    blind: bool
    chains: list[Approach]

    def spread(self, signal: Signal) -> float:
        """Under random actions: a unit that stays the same from wave to wave."""
        return float(np.std(signal.values[: self.probe_steps]) or np.std(signal.values) or 1.0)

    def typical(self, signal: Signal) -> float:
        return float(np.mean(np.abs(signal.values[: self.probe_steps])) or 1.0)


@functools.lru_cache(maxsize=1)  # a wave's requests share their evidence
def analyse(evidence: Evidence) -> Analysis:
    description = evidence.description
    probe = evidence.probe.first(_MAX_STEPS // 2)
    sensed = [evidence.sensed.first(_MAX_STEPS // 8)] if evidence.sensed else []
    episodes = Episodes.joined([probe, *_later_successes(evidence.probe, probe), *sensed, *evidence.recent]).first(
        _MAX_STEPS
    )
    interface = without_echoes(description.interface, episodes)
    features = [f for f in signals.continuous_features(interface) if _varies(f, episodes)]
    graded, target = episodes.graded, episodes.progress

    flags = [*episodes.milestones.T, *([] if graded else [episodes.outcome > 0])]
    events = signals.events(interface, episodes) if flags else []
    distinct = {flag.tobytes(): flag for flag in flags}
    matches = {key: rank_events(events, flag, episodes, description.horizon) for key, flag in distinct.items()}

    changes = [signals.progress(feature, episodes) for feature in features]
    levels = [signals.level(feature, episodes) for feature in features]
    links = chains(interface, probe, episodes)
    near = {reach.name: signals.closeness(reach, probe, episodes) for reach, _ in links}
    levels += near.values()
    # A graded outcome may be a sum over steps. A success may end the episode, which would mislead a sum.
    drivers = rank(levels, target, episodes, per_step=not graded) + rank(changes, target, episodes, per_step=False)
    if np.ptp(target) == 0:  # nothing to go by: closing a distance is the best guess
        drivers = [Ranked(s, -0.1 if f.kind == "distance" else 0.0) for f, s in zip(features, changes, strict=True)]
    drivers.sort(key=lambda ranked: -abs(ranked.correlation))

    steps = Signal("length", "1.0", np.ones(len(episodes.obs)))
    deviations = [signals.deviation(f, _centre(f, episodes, target), episodes) for f in features if f.kind == "level"]
    return Analysis(
        features=features,
        drivers=drivers,
        stages=[ranked for ranked in matches.values() if ranked],
        postures=sorted(rank(deviations, target, episodes, per_step=True), key=lambda ranked: ranked.correlation),
        endings=early_endings(features, episodes, description.horizon),
        effort=signals.effort(episodes) if isinstance(description.interface.actions, Box) else None,
        ends_early=bool(np.any(episodes.length < description.horizon)),
        longevity=rank([steps], episodes.outcome, episodes, per_step=False)[0].correlation,
        graded=graded,
        probe_steps=len(probe.obs),
        milestones={name: matches[flag.tobytes()] for name, flag in zip(description.milestones, flags, strict=False)},
        hinted=hinted_fields(description),
        blind=bool(np.ptp(target) == 0),
        chains=[
            Approach(
                signals.progress(reach, episodes),
                near[reach.name],
                None if carry is None else signals.progress(carry, episodes),
            )
            for reach, carry in links
        ],
    )


def _later_successes(whole: Episodes, analysed: Episodes) -> list[Episodes]:
    """Those beyond the part of the probe that is analysed. Where success is rare, none can be spared."""
    later = (whole.outcome > 0) & (np.arange(len(whole.outcome)) >= len(analysed.outcome))
    return [whole.where(later).first(_MAX_STEPS // 8)] if later.any() and not whole.graded else []


def _varies(feature: Feature, episodes: Episodes) -> bool:
    """By more than rounding, which is all that moves a quaternion's norm."""
    values = feature.read(np.concatenate([episodes.obs[episodes.starts], episodes.next_obs]))
    return bool(np.ptp(values) > 1e-5 * np.abs(values).max() and np.ptp(values[len(episodes.length) :]) > 0)


def _centre(feature: Feature, episodes: Episodes, target: np.ndarray) -> float:
    """Where the best tenth of the episodes keep a quantity; 0 if that is near enough."""
    values = feature.read(episodes.next_obs)
    centre = float(np.median(values[np.repeat(target >= np.quantile(target, 0.9), episodes.length)]))
    return centre if abs(centre) > 0.5 * values.std() else 0.0
