"""Draws the terms of a reward from an `Analysis`, and mutates, crosses and reweights existing rewards.

Weights are scaled so that the main incentive has a size of about 1. That incentive is either a dense signal, measured
in its standard deviations under random actions, or the bonus for the last milestone. The argument `unit` is the size
per step that dense terms should have; see `dense_unit`.

A signal is an expression over a transition, with its code and its values in the recorded episodes. Its `spread` is its
standard deviation under random actions, and `typical` its mean magnitude. A term without code is a constant per step.
`Analysis` describes every statistic used here. The main ones are `graded` (the outcome is not just 0 or 1), `longevity`
(the correlation of the outcome with the episode's length), `subgoals` (events that stand in for the milestones) and
`chains` (the distances by which an object is reached and then carried to a goal).
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from farl_jax.proposers.builtin.analysis import Analysis
from farl_jax.proposers.builtin.association import Ranked
from farl_jax.proposers.builtin.hints import reads
from farl_jax.proposers.builtin.recipe import Term
from farl_jax.runs.entries import Prediction

Rng = np.random.Generator


def log_uniform(rng: Rng, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw(ranked: Sequence[Ranked], rng: Rng, temperature: float) -> Ranked:
    """Sample one of the ranked signals, by a softmax over their absolute correlations."""
    strength = np.array([abs(entry.correlation) for entry in ranked]) / temperature
    odds = np.exp(strength - strength.max())
    return ranked[rng.choice(len(ranked), p=odds / odds.sum())]


def fresh(analysis: Analysis, horizon: int, rng: Rng) -> list[Term]:
    """Draw the terms of a new reward, with the main incentive first."""
    if analysis.chains and not analysis.graded and rng.random() < 0.75:
        return chain_terms(analysis, rng) + (subgoal_terms(analysis, rng) if rng.random() < 0.5 else [])
    terms = subgoal_terms(analysis, rng)
    unit = dense_unit(analysis, horizon)
    if analysis.drivers and (not terms or rng.random() < 0.5) and not _survival_is_the_goal(analysis):
        terms += driver_terms(analysis, unit, rng)
    terms += duration_terms(analysis, unit, rng)
    if analysis.effort and rng.random() < 0.8:
        terms += effort_terms(analysis, unit, rng)
    if rng.random() < (0.8 if _survival_is_the_goal(analysis) else 0.3):
        terms += posture_terms(analysis, unit, rng)
    if analysis.hinted and rng.random() < 0.75:
        terms += hinted_terms(analysis, unit, rng)
    return terms or [Term("time", -unit)]


def candidate_terms(terms: list[Term], analysis: Analysis, horizon: int, rng: Rng) -> list[Term]:
    """Draw terms that could be added to a reward, leaving out those that it already has."""
    unit, names = dense_unit(analysis, horizon), {term.name for term in terms}
    drawn = [
        *hinted_terms(analysis, unit, rng),
        *subgoal_terms(analysis, rng),
        *duration_terms(analysis, unit, rng),
        *effort_terms(analysis, unit, rng),
        *posture_terms(analysis, unit, rng),
        *driver_terms(analysis, unit / 3, rng),
    ]
    return [term for term in drawn if term.name not in names]


def mutated(terms: list[Term], analysis: Analysis, horizon: int, rng: Rng) -> list[Term]:
    """Return the terms with one new term added, or with one dropped. The first term is never dropped."""
    new = candidate_terms(terms, analysis, horizon, rng)
    if len(terms) > 1 and (not new or len(terms) >= 10 or rng.random() < 0.2):
        dropped = rng.integers(1, len(terms))
        return [term for i, term in enumerate(terms) if i != dropped]
    return [*terms, new[rng.integers(len(new))]] if new else terms


def prediction(terms: list[Term]) -> Prediction:
    """Return what a reward is expected to teach and what would disprove that, which FARL stores with each proposal.

    Its `temporal_role` is "maintenance" if it rewards staying in a state, and "acquisition" if only reaching one.
    """
    forms = {
        "first-time bonuses": [term.name for term in terms if term.once],
        "dense gains": [term.name for term in terms if term.code and not term.once and term.weight > 0],
        "survival": [term.name for term in terms if not term.code and term.weight > 0],
        "costs": [term.name for term in terms if not term.once and term.weight < 0],
    }
    repeatable = forms["dense gains"] + forms["survival"]
    return Prediction(
        family=" + ".join(form for form, names in forms.items() if names),
        mechanism="; ".join(f"{form}: {', '.join(names)}" for form, names in forms.items() if names),
        behaviour=f"{terms[0].name} pays more as training goes on, and the outcome rises with it",
        falsifier="the return rises while the outcome does not",
        risks=f"{', '.join(repeatable)} may be collected without progress" if repeatable else "",
        temporal_role="maintenance" if repeatable else "acquisition",
    )


def crossed(first: list[Term], second: list[Term], rng: Rng) -> list[Term]:
    """Combine two rewards into one of at most 12 terms.

    It has the first parent's leading term, one parent's version of each shared term, and about 60% of the others.
    """
    versions: dict[str, list[Term]] = {}
    for term in [*first, *second]:
        versions.setdefault(term.name, []).append(term)
    inherited = [
        options for name, options in versions.items() if name == first[0].name or len(options) > 1 or rng.random() < 0.6
    ]
    return [options[rng.integers(len(options))] for options in inherited][:12]


def rebalancing(means: dict[str, float], rng: Rng) -> dict[str, float]:
    """Draw a positive factor for each term's weight, given each term's weighted mean per step.

    If the penalties outweigh the gains, their factors are halved.
    """
    gains, losses = (sum(abs(mean) for mean in means.values() if sign * mean > 0) for sign in (1, -1))
    penalties_dominate = losses > gains > 0
    return {
        name: log_uniform(rng, 0.6, 1.67) * (0.5 if penalties_dominate and mean < 0 else 1)
        for name, mean in means.items()
    }


def dense_unit(analysis: Analysis, horizon: int) -> float:
    """Return the size per step of a dense term.

    If the reward is built on first-time bonuses, it is small enough that an episode's sum does not swamp them.
    """
    return 2 / horizon if analysis.subgoals and not analysis.graded else 1.0


def subgoal_terms(analysis: Analysis, rng: Rng) -> list[Term]:
    """Draw a first-time bonus for each of the analysis's `subgoals`. The last one comes first and has the largest."""
    ratio, terms = rng.uniform(0.3, 0.8), []
    for subgoals_after_it, events in enumerate(reversed(analysis.subgoals)):
        signal = draw(events, rng, temperature=0.03).signal
        terms.append(Term(signal.name, ratio**subgoals_after_it, signal.code, once=True))
    return terms


def chain_terms(analysis: Analysis, rng: Rng) -> list[Term]:
    """Draw terms that reward reaching an object and, with a larger weight, moving the object to its goal.

    The terms reward changes of distance. Their sum over an episode is bounded, so a policy cannot farm them.

    If contact usually pushes the object away from its goal, these terms would teach the policy to avoid contact. The
    object-to-goal term then gets a small weight, and staying close to the object is rewarded instead of approaching it.
    The latter is not done if episodes can end early, where it could reward delaying the end.
    """
    reach, closeness, carry = analysis.chains[rng.integers(len(analysis.chains))]
    size = log_uniform(rng, 0.07, 0.25)
    reach_term = Term(reach.name, -size / analysis.spread(reach), reach.code)
    if not carry:
        return [reach_term]
    pushed_away = carry.values.clip(min=0).sum() > -2 * carry.values.clip(max=0).sum()
    carry_term = Term(
        carry.name, reach_term.weight * log_uniform(rng, *((0.1, 0.5) if pushed_away else (2, 6))), carry.code
    )
    return [
        Term(closeness.name, size, closeness.code) if pushed_away and not analysis.ends_early else reach_term,
        carry_term,
    ]


def driver_terms(analysis: Analysis, unit: float, rng: Rng) -> list[Term]:
    """Draw one dense term from the signals that correlate with the outcome, with the sign of its correlation."""
    if not analysis.drivers:
        return []
    signal, correlation = draw(analysis.drivers, rng, temperature=0.08)
    sign = np.sign(correlation) or rng.choice([-1, 1])
    return [Term(signal.name, sign * unit / analysis.spread(signal), signal.code)]


def duration_terms(analysis: Analysis, unit: float, rng: Rng) -> list[Term]:
    """Draw terms about the episode's length, if episodes can end early.

    If good episodes are short, the result is a cost per step. Otherwise it usually has a bonus per step for staying
    alive, and penalties for the events that end an episode.
    """
    if not analysis.ends_early:
        return []
    if analysis.longevity < -0.4 or (analysis.subgoals and analysis.longevity < 0):
        return [Term("time", -unit * log_uniform(rng, 0.1, 1.0))]
    if _survival_is_the_goal(analysis):
        terms = [Term("alive", unit)]
    else:
        terms = [Term("alive", unit * log_uniform(rng, 0.2, 1.5))] if rng.random() < 0.8 else []
    if rng.random() < 0.75:
        weight = -unit * log_uniform(rng, 1.0, 10.0)
        terms += [Term(f"ends_{signal.name}", weight, signal.code) for signal in analysis.endings]
    return terms


def effort_terms(analysis: Analysis, unit: float, rng: Rng) -> list[Term]:
    """Draw a penalty on the squared action. There is none for discrete actions."""
    if not (signal := analysis.effort):
        return []
    return [Term(signal.name, -unit * log_uniform(rng, 0.1, 1.2) / analysis.typical(signal), signal.code)]


def posture_terms(analysis: Analysis, unit: float, rng: Rng) -> list[Term]:
    """Draw a penalty on one feature's deviation from its value in the best episodes, if deviating goes with failure."""
    if not (harmful := [ranked for ranked in analysis.postures if ranked.correlation < 0]):
        return []
    signal = draw(harmful, rng, temperature=0.1).signal
    return [Term(signal.name, -unit * log_uniform(rng, 0.05, 0.5) / analysis.typical(signal), signal.code)]


def hinted_terms(analysis: Analysis, unit: float, rng: Rng) -> list[Term]:
    """Draw one term on a field that the user's hint names. The recorded episodes decide its sign and its kind."""

    def hinted_only(ranked: list[Ranked]) -> list[Ranked]:
        return [entry for entry in ranked if reads(entry.signal.code, analysis.hinted)]

    if events := hinted_only([event for events in analysis.subgoals for event in events]):
        signal = draw(events, rng, temperature=0.03).signal
        return [Term(signal.name, 0.5, signal.code, once=True)]
    narrowed = dataclasses.replace(
        analysis, drivers=hinted_only(analysis.drivers), postures=hinted_only(analysis.postures)
    )
    terms = driver_terms(narrowed, unit / 3, rng) + posture_terms(narrowed, unit, rng)
    return [terms[rng.integers(len(terms))]] if terms else []


def _survival_is_the_goal(analysis: Analysis) -> bool:
    """Tell whether the episode's length explains the outcome as well as any signal does."""
    strongest = abs(analysis.drivers[0].correlation) if analysis.drivers else 0.0
    return analysis.graded and analysis.longevity > max(0.9, strongest - 0.01)
