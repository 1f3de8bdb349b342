"""Puts terms together into new rewards, and mutates, crosses and reweights existing ones.

A new reward belongs to one of five families. A staged one pays for subgoals and for nearing them. A fitted one restates
a graded outcome. A chain reaches for an object and moves it, and a holding one pays for keeping hold of it too. An
exploring one extends a measure of progress.
"""

from collections.abc import Callable

import numpy as np

from farl_jax.programs.contract import MAX_TERMS
from farl_jax.proposers.builtin import terms as drawn
from farl_jax.proposers.builtin.analysis import Analysis
from farl_jax.proposers.builtin.exploration import exploring_terms
from farl_jax.proposers.builtin.holding import CARRYING, can_hold, held_subgoal_terms, holding_terms
from farl_jax.proposers.builtin.limits import limit_terms
from farl_jax.proposers.builtin.recipe import Term, gated, stage_of
from farl_jax.proposers.builtin.terms import Rng, log_uniform
from farl_jax.runs.entries import Prediction

_MAX_TERMS = 16


def fresh(analysis: Analysis, rng: Rng) -> list[Term]:
    """Draw the terms of a new reward, with the main incentive first."""
    odds: dict[Callable[[Analysis, Rng], list[Term]], float] = {
        _staged: bool(analysis.subgoals) * (2 if analysis.model else 4),
        _fitted: 4 if analysis.model else 0.5 * bool(analysis.drivers),
        _chain: bool(analysis.chains) * (2 if analysis.blind else 0.7),
        holding_terms: can_hold(analysis) * (4 if analysis.subgoals else 1),
        _exploring: 3 if analysis.blind and not analysis.subgoals else 0.4,
    }
    family = list(odds)[rng.choice(len(odds), p=np.array(list(odds.values())) / sum(odds.values()))]
    terms = family(analysis, rng)
    terms += limit_terms(analysis, rng)
    if analysis.hinted and rng.random() < 0.75:
        terms += drawn.hinted_terms(analysis, rng)
    return terms[: _most_terms(analysis)] or [Term("time", -1.0)]


def _most_terms(analysis: Analysis) -> int:
    return min(_MAX_TERMS + len(analysis.levers), MAX_TERMS)


def _maybe(terms: list[Term], chance: float, rng: Rng) -> list[Term]:
    """Return the terms with this probability, and otherwise none."""
    return terms if rng.random() < chance else []


def _staged(analysis: Analysis, rng: Rng) -> list[Term]:
    terms, guided = drawn.subgoal_terms(analysis, rng), rng.random() < 0.85
    for index in reversed(range(len(analysis.subgoals))):
        terms += drawn.staged_guide_terms(index, analysis, rng) if guided else []
    if not analysis.success_rate and rng.random() < 0.8:
        terms += _onward_terms(analysis, rng)
    return terms + drawn.duration_terms(analysis, rng) + _maybe(drawn.effort_terms(analysis, 0.1, rng), 0.3, rng)


def _fitted(analysis: Analysis, rng: Rng) -> list[Term]:
    terms = drawn.model_terms(analysis, rng) or drawn.driver_terms(analysis, 1, rng)
    if rng.random() < (0.9 if analysis.levers else 0.6):  # Penalties make a narrow reward even harder to find.
        easing = drawn.easing_terms(terms, analysis, rng)
        terms = list({term.name: term for term in terms + easing}.values())
    if analysis.subgoals and rng.random() < 0.6:
        terms += drawn.guide_terms(analysis.subgoals[-1], analysis, rng)
    only_survival = all(not term.code for term in terms)
    terms += drawn.reaching_terms(terms, drawn.bonus(analysis), analysis, rng)
    effort = _maybe(drawn.effort_terms(analysis, 1, rng), 0.75, rng)
    costs = -effort[0].weight * analysis.typical(analysis.effort) if effort and analysis.effort else 0.0
    terms += drawn.duration_terms(analysis, rng, costs) + effort
    return terms + _maybe(drawn.posture_terms(analysis, rng), 0.8 if only_survival else 0.3, rng)


def _chain(analysis: Analysis, rng: Rng) -> list[Term]:
    terms = drawn.chain_terms(analysis, rng) + _maybe(drawn.subgoal_terms(analysis, rng), 0.6, rng)
    return terms + _maybe(drawn.duration_terms(analysis, rng), 0.5, rng)


def _exploring(analysis: Analysis, rng: Rng) -> list[Term]:
    terms = exploring_terms(analysis, rng) + _maybe(exploring_terms(analysis, rng), 0.3, rng)
    return terms + _maybe(drawn.duration_terms(analysis, rng), 0.5, rng)


def _onward_terms(analysis: Analysis, rng: Rng) -> list[Term]:
    """Draw terms that explore what lies beyond the last subgoal reached so far."""
    chain = analysis.chains and rng.random() < (0.5 if analysis.chains[0].carry else 0.3)
    terms = (drawn.chain_terms if chain else exploring_terms)(analysis, rng, staged := bool(analysis.subgoals))
    terms += drawn.reaching_terms(terms, drawn.bonus(analysis), analysis, rng, staged)
    return [gated(term, analysis.subgoals[-1].name, None) for term in terms] if staged else terms


def advanced(terms: list[Term], mastered: int, analysis: Analysis, rng: Rng) -> list[Term]:
    """Return a reward that keeps what led to the first `mastered` subgoals, and has new terms for all that follows.

    A holding reward has no stages. It gets a new term for each subgoal, since their events are known better by now.
    """
    if any(term.name == CARRYING for term in terms):
        return list({term.name: term for term in [*terms, *held_subgoal_terms(analysis, rng)]}.values())
    names = [subgoal.name for subgoal in analysis.subgoals]
    kept_stages = ["", *names][:mastered]
    kept = [t for t in terms if (t.name in names[:mastered] if t.once else stage_of(t) in (None, *kept_stages))]
    new = drawn.subgoal_terms(analysis, rng)[: len(names) - mastered]
    for index in range(mastered, len(names)):
        new += drawn.staged_guide_terms(index, analysis, rng)
    new += [] if analysis.success_rate else _onward_terms(analysis, rng)
    missing = [term for term in drawn.subgoal_terms(analysis, rng) if term.name not in {t.name for t in new + kept}]
    return [*new, *kept, *missing]


def additions(terms: list[Term], analysis: Analysis, rng: Rng) -> list[list[Term]]:
    """Draw groups of terms that could be added to a reward, the most promising first. None repeats a term of it."""
    names = {term.name for term in terms}
    known = all(subgoal.name in names for subgoal in analysis.subgoals)
    stages = range(len(analysis.subgoals)) if known else ()
    groups = [
        drawn.hinted_terms(analysis, rng),
        drawn.subgoal_terms(analysis, rng),
        *(drawn.staged_guide_terms(index, analysis, rng) for index in reversed(stages)),
        _onward_terms(analysis, rng) if known and not (analysis.success_rate or analysis.model) else [],
        drawn.model_terms(analysis, rng),
        drawn.duration_terms(analysis, rng),
        drawn.effort_terms(analysis, 1 if analysis.graded else 0.1, rng),
        drawn.posture_terms(analysis, rng),
        drawn.driver_terms(analysis, 1 / 3, rng),
    ]
    return [new for group in groups if (new := [term for term in group if term.name not in names])]


def mutated(terms: list[Term], analysis: Analysis, rng: Rng) -> list[Term]:
    """Return the terms with a group of new ones added, or with one dropped, or else with one reweighted.

    A reward that lacks a subgoal's bonus often gains that. Bonuses, on which other terms depend, are never dropped.
    """
    names = {term.name for term in terms}
    if (missing := [t for t in drawn.subgoal_terms(analysis, rng) if t.name not in names]) and rng.random() < 0.4:
        return [*missing, *terms]
    groups, droppable = additions(terms, analysis, rng), [term for term in terms if not term.once]
    if len(terms) > 1 and droppable and (len(terms) >= _most_terms(analysis) - 2 or rng.random() < 0.3):
        dropped = droppable[rng.integers(len(droppable))]
        return [term for term in terms if term is not dropped]
    if groups:
        return [*terms, *groups[rng.integers(len(groups))]]
    chosen = terms[rng.integers(len(terms))]
    return [term._replace(weight=term.weight * log_uniform(rng, 0.3, 3)) if term is chosen else term for term in terms]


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
    """Combine two rewards.

    The result has the first parent's leading term, all bonuses, one parent's version of each shared term, and about
    60% of the others.
    """
    versions: dict[str, list[Term]] = {}
    for term in [*first, *second]:
        versions.setdefault(term.name, []).append(term)
    inherited = [
        options
        for name, options in versions.items()
        if name == first[0].name or options[0].once or len(options) > 1 or rng.random() < 0.6
    ]
    return [options[rng.integers(len(options))] for options in inherited][: max(_MAX_TERMS, len(first))]


def rebalancing(means: dict[str, float], rng: Rng) -> dict[str, float]:
    """Draw a positive factor for each term's weight, given each term's weighted mean per step.

    If the penalties outweigh the gains, their factors are halved.
    """
    gains, losses = (sum(abs(mean) for mean in means.values() if sign * mean > 0) for sign in (1, -1))
    penalties_dominate = losses > gains > 0
    return {
        name: log_uniform(rng, 0.5, 2) * (0.5 if penalties_dominate and mean < 0 else 1) for name, mean in means.items()
    }
