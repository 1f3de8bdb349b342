"""Draws rewards from an analysis, and revises them.

Weights are in units of the main incentive: a dense driver's SD under random actions, or the last stage's bonus.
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
    """One of the ranked signals, by a softmax of the correlations' strengths."""
    strength = np.array([abs(entry.correlation) for entry in ranked]) / temperature
    odds = np.exp(strength - strength.max())
    return ranked[rng.choice(len(ranked), p=odds / odds.sum())]


def fresh(analysis: Analysis, horizon: int, rng: Rng) -> list[Term]:
    if analysis.chains and not analysis.graded and rng.random() < 0.75:
        return chain_terms(analysis, rng) + (stage_terms(analysis, rng) if rng.random() < 0.5 else [])
    terms = stage_terms(analysis, rng)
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


def offers(terms: list[Term], analysis: Analysis, horizon: int, rng: Rng) -> list[Term]:
    """Terms that a reward lacks."""
    unit, names = dense_unit(analysis, horizon), {term.name for term in terms}
    drawn = [
        *hinted_terms(analysis, unit, rng),
        *stage_terms(analysis, rng),
        *duration_terms(analysis, unit, rng),
        *effort_terms(analysis, unit, rng),
        *posture_terms(analysis, unit, rng),
        *driver_terms(analysis, unit / 3, rng),
    ]
    return [term for term in drawn if term.name not in names]


def mutated(terms: list[Term], analysis: Analysis, horizon: int, rng: Rng) -> list[Term]:
    """One structural change: a term that the parent lacks comes in, or a lesser one goes."""
    new = offers(terms, analysis, horizon, rng)
    if len(terms) > 1 and (not new or len(terms) >= 10 or rng.random() < 0.2):
        dropped = rng.integers(1, len(terms))
        return [term for i, term in enumerate(terms) if i != dropped]
    return [*terms, new[rng.integers(len(new))]] if new else terms


def prediction(terms: list[Term]) -> Prediction:
    """What follows from the form of a reward's terms."""
    forms = {
        "first-time bonuses": [term.name for term in terms if term.once],
        "dense gains": [term.name for term in terms if term.code and not term.once and term.weight > 0],
        "survival": [term.name for term in terms if not term.code and term.weight > 0],
        "costs": [term.name for term in terms if not term.once and term.weight < 0],
    }
    lasting = forms["dense gains"] + forms["survival"]
    return Prediction(
        family=" + ".join(form for form, names in forms.items() if names),
        mechanism="; ".join(f"{form}: {', '.join(names)}" for form, names in forms.items() if names),
        behaviour=f"{terms[0].name} pays more as training goes on, and the outcome rises with it",
        falsifier="the return rises while the outcome does not",
        risks=f"{', '.join(lasting)} may be collected without progress" if lasting else "",
        temporal_role="maintenance" if lasting else "acquisition",
    )


def crossed(first: list[Term], second: list[Term], rng: Rng) -> list[Term]:
    """The first parent's leading term, one version of each shared term, and most of the others."""
    versions: dict[str, list[Term]] = {}
    for term in [*first, *second]:
        versions.setdefault(term.name, []).append(term)
    kept = [v for name, v in versions.items() if name == first[0].name or len(v) > 1 or rng.random() < 0.6]
    return [v[rng.integers(len(v))] for v in kept][:12]


def rebalancing(means: dict[str, float], rng: Rng) -> dict[str, float]:
    """Positive factors for terms with these weighted means a step. Penalties that outweigh the gains shrink."""
    gains, losses = (sum(abs(mean) for mean in means.values() if sign * mean > 0) for sign in (1, -1))
    smothered = losses > gains > 0
    return {name: log_uniform(rng, 0.6, 1.67) * (0.5 if smothered and mean < 0 else 1) for name, mean in means.items()}


def dense_unit(analysis: Analysis, horizon: int) -> float:
    """Beside one-time bonuses, a dense term must not add up to more than they do."""
    return 2 / horizon if analysis.stages and not analysis.graded else 1.0


def stage_terms(analysis: Analysis, rng: Rng) -> list[Term]:
    """A first-time bonus for each stage, the last one first and largest."""
    ratio, terms = rng.uniform(0.3, 0.8), []
    for earlier, events in enumerate(reversed(analysis.stages)):
        signal = draw(events, rng, temperature=0.03).signal
        terms.append(Term(signal.name, ratio**earlier, signal.code, once=True))
    return terms


def chain_terms(analysis: Analysis, rng: Rng) -> list[Term]:
    """Pay for closing each distance, the later one more. Changes have a bounded sum, so none is farmed.

    While touching mostly knocks the thing away, both changes would teach a policy to avoid it. The carry is then
    light, and staying near pays, unless that could pay for putting off the episode's end.
    """
    reach, closeness, carry = analysis.chains[rng.integers(len(analysis.chains))]
    size = log_uniform(rng, 0.07, 0.25)
    first = Term(reach.name, -size / analysis.spread(reach), reach.code)
    if not carry:
        return [first]
    knocked = carry.values.clip(min=0).sum() > -2 * carry.values.clip(max=0).sum()
    later = Term(carry.name, first.weight * log_uniform(rng, *((0.1, 0.5) if knocked else (2, 6))), carry.code)
    return [Term(closeness.name, size, closeness.code) if knocked and not analysis.ends_early else first, later]


def driver_terms(analysis: Analysis, unit: float, rng: Rng) -> list[Term]:
    if not analysis.drivers:
        return []
    signal, correlation = draw(analysis.drivers, rng, temperature=0.08)
    sign = np.sign(correlation) or rng.choice([-1, 1])
    return [Term(signal.name, sign * unit / analysis.spread(signal), signal.code)]


def duration_terms(analysis: Analysis, unit: float, rng: Rng) -> list[Term]:
    """Where good episodes are short, time costs. Where episodes can end otherwise, lasting pays."""
    if not analysis.ends_early:
        return []
    if analysis.longevity < -0.4 or (analysis.stages and analysis.longevity < 0):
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
    if not (signal := analysis.effort):
        return []
    return [Term(signal.name, -unit * log_uniform(rng, 0.1, 1.2) / analysis.typical(signal), signal.code)]


def posture_terms(analysis: Analysis, unit: float, rng: Rng) -> list[Term]:
    if not (against := [ranked for ranked in analysis.postures if ranked.correlation < 0]):
        return []
    signal = draw(against, rng, temperature=0.1).signal
    return [Term(signal.name, -unit * log_uniform(rng, 0.05, 0.5) / analysis.typical(signal), signal.code)]


def hinted_terms(analysis: Analysis, unit: float, rng: Rng) -> list[Term]:
    """One term on a field that the user named. Its form and sign come from the evidence."""

    def named(ranked: list[Ranked]) -> list[Ranked]:
        return [entry for entry in ranked if reads(entry.signal.code, analysis.hinted)]

    if events := named([event for stage in analysis.stages for event in stage]):
        signal = draw(events, rng, temperature=0.03).signal
        return [Term(signal.name, 0.5, signal.code, once=True)]
    narrowed = dataclasses.replace(analysis, drivers=named(analysis.drivers), postures=named(analysis.postures))
    terms = driver_terms(narrowed, unit / 3, rng) + posture_terms(narrowed, unit, rng)
    return [terms[rng.integers(len(terms))]] if terms else []


def _survival_is_the_goal(analysis: Analysis) -> bool:
    """The episode's length explains the outcome as well as any signal does."""
    strongest = abs(analysis.drivers[0].correlation) if analysis.drivers else 0.0
    return analysis.graded and analysis.longevity > max(0.9, strongest - 0.01)
