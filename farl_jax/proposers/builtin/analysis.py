"""Analyses a search's evidence into ranked signals, from which the built-in proposer draws its programs."""

import functools
from collections import Counter
from dataclasses import dataclass

import numpy as np

from farl_jax.proposers.builtin import recipe, signals
from farl_jax.proposers.builtin.association import Ranked, Regression, rank
from farl_jax.proposers.builtin.chains import Chain, chains
from farl_jax.proposers.builtin.events import discrete_events, early_endings
from farl_jax.proposers.builtin.features import Feature, category_counts, continuous_features
from farl_jax.proposers.builtin.hints import hinted_fields
from farl_jax.proposers.builtin.levers import Lever, find_levers
from farl_jax.proposers.builtin.momentum import hides_momentum
from farl_jax.proposers.builtin.outcome_model import outcome_regression, resting_places
from farl_jax.proposers.builtin.quantities import Pair, Quantity, comparable_pairs, quantities_of
from farl_jax.proposers.builtin.rhythms import Rhythm, find_rhythm
from farl_jax.proposers.builtin.signals import Signal
from farl_jax.proposers.builtin.subgoals import Subgoal, find_subgoals, successes
from farl_jax.proposers.request import Evidence
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.interface import Box, Interface

# At most this many steps are analysed, so that the analysis takes no more time and RAM with a larger budget.
_MAX_STEPS = 75_000
_MAX_VALUES = 4_000_000  # The same for the steps times the observation's values that are not categorical.


@dataclass(frozen=True)
class Analysis:
    """The signals and statistics that the evidence gives about a task.

    Attributes:
        horizon: The most steps in an episode.
        quantities: The task's fields as scalars and vectors, each with its kind.
        pairs: The pairs of quantities that can be compared.
        features: The continuous features that change within an episode.
        counts: The number of cells of each category in each categorical array.
        drivers: Dense signals, ranked by the strength of their correlation with the episodes' progress.
        model: The regression of the outcome on signals, or None unless the outcome is graded and varies.
        subgoals: The milestones, and then success, that some episodes reached and an event matches. A success that
            repeats a milestone is left out.
        postures: Squared deviations of features from their values in the best episodes. The one with the most negative
            correlation with progress comes first.
        endings: Threshold events at which episodes end early without success.
        chains: The ways in which a mobile point could reach an object and move it to a goal.
        effort: The squared norm of the action, or None for discrete actions.
        ends_early: Whether any episode ended before the horizon.
        longevity: The correlation of the outcome with the episode's length.
        graded: Whether the outcome takes values other than 0 and 1.
        success_rate: The share of the analysed episodes that succeeded.
        blind: Whether all episodes had the same outcome.
        switches: The unit of each raw coordinate that is a flag or a single category, by its index.
        hinted: The names of the fields that the user's hint mentions.
        tried: How many of the trained designs have a term of each name.
        probe_steps: The number of leading entries in each signal's `values` that come from the probe.
        levers: For each limited metric that a signal predicts, that signal.
        hides_momentum: Whether the task has momentum that a single observation does not show.
        rhythm: A rhythm for flags such as the contacts of feet, or None. Only a task with limits gets one.
    """

    horizon: int
    quantities: list[Quantity]
    pairs: list[Pair]
    features: list[Feature]
    counts: list[Feature]
    drivers: list[Ranked]
    model: Regression | None
    subgoals: list[Subgoal]
    postures: list[Ranked]
    endings: list[Signal]
    chains: list[Chain]
    effort: Signal | None
    ends_early: bool
    longevity: float
    graded: bool
    success_rate: float
    blind: bool
    switches: dict[int, float]
    hinted: list[str]
    tried: Counter[str]
    probe_steps: int
    levers: list[Lever]
    hides_momentum: bool
    rhythm: Rhythm | None

    def spread(self, values: np.ndarray) -> float:
        """Return the standard deviation of a signal's values under random actions, which every wave shares.

        If random actions hardly move the signal, it is a fifth of the standard deviation in all analysed episodes.
        """
        return float(max(values[: self.probe_steps].std(), 0.2 * values.std()) or 1.0)

    def typical(self, signal: Signal) -> float:
        """Return a signal's mean magnitude under random actions, or 1 if that is zero."""
        return float(np.mean(np.abs(signal.values[: self.probe_steps])) or 1.0)


@functools.lru_cache(maxsize=1)  # The requests of one wave share their evidence.
def analyse(evidence: Evidence) -> Analysis:
    """Build and rank signals on the episodes of the probe, the explorer and the waves."""
    description, interface, horizon = evidence.description, evidence.description.interface, evidence.description.horizon
    episodes, probe = _analysed_episodes(evidence)
    probe_steps = len(probe.obs)
    quantities = quantities_of(interface, episodes, probe_steps)
    pairs, counts = comparable_pairs(quantities), category_counts(interface, episodes)
    features, graded, target = continuous_features(quantities, pairs), episodes.graded, episodes.progress

    succeeded = successes(episodes, horizon)
    flags = dict(zip(description.milestones, episodes.milestones.T, strict=True))
    if not any(np.array_equal(succeeded, flag) for flag in flags.values()):
        flags["success" if "success" not in flags else "final_success"] = succeeded
    events = discrete_events(interface, counts, episodes) if any(flag.any() for flag in flags.values()) else []
    subgoals = find_subgoals(flags, events, features, quantities, episodes, horizon, probe_steps)

    # Levels are summed over an episode if the outcome is graded, since it may itself be a sum over steps. Otherwise
    # they are averaged, because a success may end the episode and so shrink the sum.
    drivers = rank(list(map(signals.level, features)), target, episodes, per_step=not graded)
    drivers += rank(list(map(signals.change, features)), target, episodes, per_step=False)
    steps = Signal("alive", "", np.ones(len(episodes.obs)))
    effort = signals.effort(episodes) if isinstance(interface.actions, Box) else None
    model, blind = None, bool(np.ptp(episodes.outcome) == 0)
    if graded and not blind:
        others = [steps, *([effort] if effort else []), *(subgoal.events[0].signal for subgoal in subgoals)]
        model = outcome_regression([*features, *resting_places(quantities, episodes), *counts], others, episodes)
    deviations = [signals.deviation(f, _centre(f, episodes, target)) for f in features if f.form == "level"]
    endings = early_endings(features, episodes, horizon, ~succeeded)
    costs = [*endings, *([effort] if effort else [])]
    levers = find_levers(description.evaluator_metrics, features, quantities, costs, episodes)
    return Analysis(
        horizon=horizon,
        quantities=quantities,
        pairs=pairs,
        features=features,
        counts=counts,
        drivers=sorted((ranked for ranked in drivers if ranked.correlation), key=lambda r: -abs(r.correlation)),
        model=model,
        subgoals=subgoals,
        postures=sorted(rank(deviations, target, episodes, per_step=True), key=lambda ranked: ranked.correlation),
        endings=endings,
        chains=chains(pairs, episodes),
        effort=effort,
        ends_early=bool(np.any(episodes.length < horizon)),
        longevity=rank([steps], episodes.outcome, episodes, per_step=False)[0].correlation,
        graded=graded,
        success_rate=float(succeeded.mean()),
        blind=blind,
        switches=_switches(interface, quantities),
        hinted=hinted_fields(description),
        tried=Counter(term.name for entry in evidence.entries for term in recipe.parse(entry.design.reward) or []),
        probe_steps=probe_steps,
        levers=levers,
        hides_momentum=hides_momentum(quantities, evidence.probe, interface.visible),
        rhythm=find_rhythm(quantities, probe) if levers else None,
    )


def _analysed_episodes(evidence: Evidence) -> tuple[Episodes, Episodes]:
    """Return the episodes to analyse, and the leading ones of them, which are the probe's.

    A third of the steps each goes to the probe, to the best episodes from anywhere, and to the latest ones.
    """
    size = sum(np.size(field.index) for field in evidence.description.interface.fields if not field.categories)
    share, later = (
        min(_MAX_STEPS, _MAX_VALUES // max(1, size)) // 3,
        [*evidence.recent, *filter(None, [evidence.sensed])],
    )
    probe = evidence.probe.first(share if later else 2 * share)
    best = Episodes.concatenate([*later, evidence.probe]).distinct().best_first().first(share)
    latest = [Episodes.concatenate(later).first(share)] if later else []
    probe = probe.distinct()
    return Episodes.concatenate([probe, best, *latest]).distinct(), probe


def _switches(interface: Interface, quantities: list[Quantity]) -> dict[int, float]:
    categories = {field.index: 1 / field.scale for field in interface.fields if field.categories and not field.shape}
    return categories | {i: 1.0 for q in quantities if q.is_flags and q.size <= 4 for i in q.coordinates}


def _centre(feature: Feature, episodes: Episodes, target: np.ndarray) -> float:
    """Return a feature's median in the best tenth of the episodes, or 0 if within half a standard deviation of 0."""
    centre = float(np.median(feature.after[np.repeat(target >= np.quantile(target, 0.9), episodes.length)]))
    return centre if abs(centre) > 0.5 * feature.after.std() else 0.0
