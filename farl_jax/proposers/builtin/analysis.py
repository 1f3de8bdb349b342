"""Analyses a search's evidence into ranked signals, from which the built-in proposer draws its programs."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from farl_jax.proposers.builtin import signals
from farl_jax.proposers.builtin.association import Ranked, early_endings, rank, rank_events
from farl_jax.proposers.builtin.hints import hinted_fields
from farl_jax.proposers.builtin.relations import chains, without_delayed_copies
from farl_jax.proposers.builtin.signals import Feature, Signal
from farl_jax.proposers.request import Evidence
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.interface import Box

# At most this many steps are analysed, so that the analysis takes no more time and RAM with a larger budget.
_MAX_STEPS = 120_000


class Approach(NamedTuple):
    """The signals for rewarding one `relations.Chain`, such as a hand that reaches an object and moves it to a goal.

    Attributes:
        reach: The change per step of the distance from the controlled point to the object.
        closeness: A signal that rises to 1 as that distance falls to 0.
        carry: The change per step of the distance from the object to its goal, or None if there is no goal.
    """

    reach: Signal
    closeness: Signal
    carry: Signal | None


@dataclass(frozen=True)
class Analysis:
    """The signals and statistics that the evidence gives about a task.

    Attributes:
        features: The continuous features that vary in the analysed episodes.
        drivers: Dense signals, ranked by the strength of their correlation with the episodes' progress.
        subgoals: For each milestone, and then for success if the outcome is binary, the events that match it, best
            first. Those that no event matches, or that repeat an earlier one, are left out.
        postures: Squared deviations of features from their values in the best episodes. The one with the most negative
            correlation with progress comes first.
        endings: Threshold events at which episodes end early.
        effort: The squared norm of the action, or None for discrete actions.
        ends_early: Whether any episode ended before the horizon.
        longevity: The correlation of the outcome with the episode's length.
        graded: Whether the outcome takes values other than 0 and 1.
        probe_steps: The number of leading entries in each signal's `values` that come from the probe.
        milestones: The events that match each milestone, best first, by the milestone's name.
        hinted: The names of the fields that the user's hint mentions.
        blind: Whether all episodes made the same progress, so that correlations say nothing.
        chains: The ways in which a controlled point could reach an object and move it to a goal.
    """

    features: list[Feature]
    drivers: list[Ranked]
    subgoals: list[list[Ranked]]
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
        """Return a signal's standard deviation under random actions, a scale that is the same in every wave.

        If the signal is constant in the probe, this is its standard deviation over all analysed steps, or else 1.
        """
        return float(np.std(signal.values[: self.probe_steps]) or np.std(signal.values) or 1.0)

    def typical(self, signal: Signal) -> float:
        """Return a signal's mean magnitude under random actions, or 1 if that is zero."""
        return float(np.mean(np.abs(signal.values[: self.probe_steps])) or 1.0)


@functools.lru_cache(maxsize=1)  # The requests of one wave share their evidence.
def analyse(evidence: Evidence) -> Analysis:
    """Build and rank signals on the episodes of the probe, the explorer and the latest waves."""
    description = evidence.description
    probe = evidence.probe.first(_MAX_STEPS // 2)
    sensed = [evidence.sensed.first(_MAX_STEPS // 8)] if evidence.sensed else []
    episodes = Episodes.concatenate([probe, *_later_successes(evidence.probe, probe), *sensed, *evidence.recent]).first(
        _MAX_STEPS
    )
    interface = without_delayed_copies(description.interface, episodes)
    features = [f for f in signals.continuous_features(interface) if _varies(f, episodes)]
    graded, target = episodes.graded, episodes.progress

    flags = [*episodes.milestones.T, *([] if graded else [episodes.outcome > 0])]
    events = signals.events(interface, episodes) if flags else []
    distinct = {flag.tobytes(): flag for flag in flags}
    matches = {key: rank_events(events, flag, episodes, description.horizon) for key, flag in distinct.items()}

    changes = [signals.progress(feature, episodes) for feature in features]
    levels = [signals.level(feature, episodes) for feature in features]
    point_chains = chains(interface, probe, episodes)
    closeness = {reach.name: signals.closeness(reach, probe, episodes) for reach, _ in point_chains}
    levels += closeness.values()
    # Levels are summed over an episode if the outcome is graded, since it may itself be a sum over steps. Otherwise
    # they are averaged, because a success may end the episode and so shrink the sum.
    drivers = rank(levels, target, episodes, per_step=not graded) + rank(changes, target, episodes, per_step=False)
    # If all episodes made the same progress, the best guess is that some distance should shrink.
    if np.ptp(target) == 0:
        drivers = [Ranked(s, -0.1 if f.kind == "distance" else 0.0) for f, s in zip(features, changes, strict=True)]
    drivers.sort(key=lambda ranked: -abs(ranked.correlation))

    steps = Signal("length", "1.0", np.ones(len(episodes.obs)))
    deviations = [signals.deviation(f, _centre(f, episodes, target), episodes) for f in features if f.kind == "level"]
    return Analysis(
        features=features,
        drivers=drivers,
        subgoals=[ranked for ranked in matches.values() if ranked],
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
                closeness[reach.name],
                None if carry is None else signals.progress(carry, episodes),
            )
            for reach, carry in point_chains
        ],
    )


def _later_successes(probe: Episodes, analysed: Episodes) -> list[Episodes]:
    """Return the probe's successful episodes that lie beyond its analysed part, since successes may be rare."""
    later = (probe.outcome > 0) & (np.arange(len(probe.outcome)) >= len(analysed.outcome))
    return [probe.where(later).first(_MAX_STEPS // 8)] if later.any() and not probe.graded else []


def _varies(feature: Feature, episodes: Episodes) -> bool:
    """Tell whether a feature varies by more than rounding error. A quaternion's norm, for example, does not."""
    values = feature.read(np.concatenate([episodes.obs[episodes.starts], episodes.next_obs]))
    return bool(np.ptp(values) > 1e-5 * np.abs(values).max() and np.ptp(values[len(episodes.length) :]) > 0)


def _centre(feature: Feature, episodes: Episodes, target: np.ndarray) -> float:
    """Return a feature's median in the best tenth of the episodes, or 0 if within half a standard deviation of 0."""
    values = feature.read(episodes.next_obs)
    centre = float(np.median(values[np.repeat(target >= np.quantile(target, 0.9), episodes.length)]))
    return centre if abs(centre) > 0.5 * values.std() else 0.0
