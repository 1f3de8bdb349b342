"""Draws the terms of rewards from an `Analysis`, with one function for each purpose that a term can have.

All terms share one scale, so that rewards can be crossed. A main dense term has a size of about 1 per step, and the
bonus for the last subgoal is what such a term pays in half of the longest episode.
"""

import dataclasses

import numpy as np

from farl_jax.proposers.builtin import signals
from farl_jax.proposers.builtin.analysis import Analysis
from farl_jax.proposers.builtin.association import Ranked, draw
from farl_jax.proposers.builtin.features import Feature, less, round_significant
from farl_jax.proposers.builtin.hints import reads
from farl_jax.proposers.builtin.recipe import Term, gated
from farl_jax.proposers.builtin.signals import Signal
from farl_jax.proposers.builtin.subgoals import Subgoal

Rng = np.random.Generator


def log_uniform(rng: Rng, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def term_of(signal: Signal, weight: float) -> Term:
    return Term(signal.name if signal.code or weight > 0 else "time", float(weight), signal.code)


def bonus(analysis: Analysis) -> float:
    """Return the bonus for the last subgoal."""
    return analysis.horizon / 2


def subgoal_terms(analysis: Analysis, rng: Rng) -> list[Term]:
    """Draw a first-time bonus for each subgoal, named after it. The last one comes first and has the largest."""
    shares = np.geomspace(1, rng.uniform(0.25, 1), len(analysis.subgoals))
    return [
        Term(subgoal.name, bonus(analysis) * share, draw(subgoal.events, rng, 0.005).signal.code, once=True)
        for share, subgoal in zip(shares.tolist(), reversed(analysis.subgoals), strict=True)
    ]


def towards(feature: Feature, gap: float, size: float, analysis: Analysis, rng: Rng, staged: bool = False) -> Term:
    """Draw a term that pays about `size` in all for moving a feature by `gap`.

    Most pay for the change. The others pay for the value in every step, which also teaches a policy to stay. A `staged`
    term is never one of those, since it would make the start or the end of its stage a loss.
    """
    if staged or rng.random() < 0.7:
        return term_of(signals.change(feature), size / gap)
    per_step = 4 * size / analysis.horizon
    if gap < 0 and feature.form != "level" and rng.random() < 0.5:
        return term_of(signals.closeness(feature, -gap * log_uniform(rng, 0.15, 0.6)), per_step)
    return term_of(signals.level(feature), per_step / gap)


def shortening(feature: Feature, size: float, analysis: Analysis, rng: Rng, staged: bool = False) -> Term:
    """Draw a term that pays about `size` for bringing a distance from its usual value under random actions to 0."""
    return towards(feature, -analysis.typical(signals.level(feature)), size, analysis, rng, staged)


def guide_terms(subgoal: Subgoal, analysis: Analysis, rng: Rng, staged: bool = False) -> list[Term]:
    """Draw terms that lead to a subgoal: one or two of its guides, or a fitted measure of how near it is.

    The more subgoals there are, the more surely each gets its best guide, since one poor guide spoils a reward.
    """
    size, boldness = bonus(analysis) * log_uniform(rng, 0.3, 1.5), 1 / len(analysis.subgoals)
    if subgoal.nearness and (not subgoal.guides or rng.random() < 0.3 * boldness):
        terms = [
            term_of(signal, size * weight) for signal, weight in subgoal.nearness.fit(int(rng.integers(2, 4)), rng)
        ]
    elif subgoal.guides:
        # A distance to the goal is rarely short elsewhere, but a route leads there more steadily if there is a detour.
        share = 1.0 if rng.random() < 0.5 * boldness else 0.4
        merits = np.array([share * g.steadiness + (1 - share) * g.rarity + 0.2 * g.plausible for g in subgoal.guides])
        odds = np.exp((merits - merits.max()) / (0.07 * boldness**0.5))
        count = min(len(odds), 1 + (rng.random() < 0.25 * boldness))
        guides = [subgoal.guides[i] for i in rng.choice(len(odds), count, replace=False, p=odds / odds.sum())]
        terms = [towards(guide.feature, guide.gap, size, analysis, rng, staged) for guide in guides]
    else:
        terms = []
    return terms + reaching_terms(terms, size, analysis, rng, staged)


def staged_guide_terms(index: int, analysis: Analysis, rng: Rng) -> list[Term]:
    """Draw the guides to subgoal number `index`, which pay only after the subgoal before it and until it is reached.

    The last subgoal's guides go on paying, since an outcome may ask for it to be held.
    """
    names = [subgoal.name for subgoal in analysis.subgoals]
    is_goal = index == len(names) - 1 and analysis.success_rate > 0
    after, until = names[index - 1] if index else None, None if is_goal else names[index]
    terms = guide_terms(analysis.subgoals[index], analysis, rng, staged=bool(after or until))
    return [gated(term, after, until) for term in terms]


def reaching_terms(terms: list[Term], size: float, analysis: Analysis, rng: Rng, staged: bool = False) -> list[Term]:
    """Draw a term for reaching an object that the terms pay for moving, since it moves only when it is touched."""
    code = " ".join(term.code for term in terms)
    movable = [c for c in analysis.chains if c.carry and c.item.template.format(o=signals.AFTER) in code]
    if not (reaches := [chain.reach for chain in movable if chain.reach.code(signals.AFTER) not in code]):
        return []
    return [shortening(reaches[rng.integers(len(reaches))], size * log_uniform(rng, 0.15, 1), analysis, rng, staged)]


def chain_terms(analysis: Analysis, rng: Rng, staged: bool = False) -> list[Term]:
    """Draw terms for reaching an object and for moving it to its goal.

    Their ratio is drawn widely. A heavy second term teaches a policy to avoid an object that it tends to push away.
    """
    reach, carry = analysis.chains[rng.integers(len(analysis.chains))]
    size = bonus(analysis) * log_uniform(rng, 0.3, 1)
    terms = [shortening(reach, size, analysis, rng, staged)]
    return terms + ([shortening(carry, size * log_uniform(rng, 0.3, 6), analysis, rng, staged)] if carry else [])


def model_terms(analysis: Analysis, rng: Rng) -> list[Term]:
    """Draw up to four terms whose sum over an episode predicts its outcome, scaled together to a size of 1."""
    if not (fitted := analysis.model.fit(int(rng.integers(1, 5)), rng) if analysis.model else []):
        return []
    total = np.sum([weight * signal.values for signal, weight in fitted], axis=0)
    constant = abs(sum(weight for signal, weight in fitted if not signal.code))
    scale = max(constant, analysis.spread(total)) if np.ptp(total) > 0 else constant
    return [term_of(signal, weight / scale) for signal, weight in fitted]


def easing_terms(terms: list[Term], analysis: Analysis, rng: Rng) -> list[Term]:
    """Draw a term for shortening a distance that the terms pay for only when it is already short.

    A distance between velocities jumps about from step to step, so it is paid for by its value, and not by its change.
    """
    feature_of = {signal.name: signal.feature for signal in (analysis.model.signals if analysis.model else [])}
    narrow = [term.name for term in terms if term.weight > 0 and term.name.endswith(("_closeness", "_low"))]
    features = list(filter(None, map(feature_of.get, narrow)))
    if not features:
        return []
    size, sources, level = log_uniform(rng, 0.2, 1.5), features[0].sources, signals.level(features[0])
    if len(sources) == 2 and all(source.kind == "velocity" for source in sources):
        usual = round_significant(analysis.typical(level))
        return [Term(level.name, -14 * size**0.5 / usual, less(level.code, usual))]
    return [shortening(features[0], bonus(analysis) * size, analysis, rng)]


def driver_terms(analysis: Analysis, size: float, rng: Rng) -> list[Term]:
    """Draw one dense term from the signals that correlate with the outcome, with the sign of its correlation."""
    if not analysis.drivers:
        return []
    signal, correlation = draw(analysis.drivers, rng, temperature=0.08)
    return [term_of(signal, np.sign(correlation) * size / analysis.spread(signal.values))]


def duration_terms(analysis: Analysis, rng: Rng, costs: float = 0.0) -> list[Term]:
    """Draw terms about the episode's length, if episodes can end early.

    If good episodes are short, the first is a cost per step, and otherwise usually a bonus per step for staying alive.
    The others are penalties for the events that end an episode without success. The bonus offsets most of the
    reward's `costs` per step under random actions, so that a new policy does not learn to end its episodes.
    """
    if not analysis.ends_early:
        return []
    if analysis.longevity < -0.4 or (analysis.success_rate and analysis.longevity < 0):
        terms = [Term("time", -log_uniform(rng, 0.1, 1.5))]
    else:
        wanted = rng.random() < (0.8 if analysis.graded else 0.3)
        alive = max(wanted * log_uniform(rng, 0.2, 1) * (1 if analysis.graded else 0.3), costs * rng.uniform(0.5, 1))
        terms = [Term("alive", alive)] if alive else []
    if rng.random() < 0.75:
        weight = -log_uniform(rng, 1, 20) if analysis.graded else -bonus(analysis) * log_uniform(rng, 0.05, 0.7)
        terms += [Term(f"ends_{signal.name}", weight, signal.code) for signal in analysis.endings]
    return terms


def effort_terms(analysis: Analysis, size: float, rng: Rng) -> list[Term]:
    """Draw a penalty on the squared action, of up to about `size`. There is none for discrete actions."""
    if not (signal := analysis.effort):
        return []
    return [term_of(signal, -size * log_uniform(rng, 0.25, 1.3) / analysis.typical(signal))]


def posture_terms(analysis: Analysis, rng: Rng) -> list[Term]:
    """Draw a penalty on one feature's deviation from its value in the best episodes, if deviating goes with failure."""
    if not (harmful := [ranked for ranked in analysis.postures if ranked.correlation < 0]):
        return []
    signal = draw(harmful, rng, temperature=0.1).signal
    return [term_of(signal, -log_uniform(rng, 0.05, 0.5) / analysis.typical(signal))]


def hinted_terms(analysis: Analysis, rng: Rng) -> list[Term]:
    """Draw one term on a field that the user's hint names. The recorded episodes decide its sign and its kind."""

    def hinted_only(ranked: list[Ranked]) -> list[Ranked]:
        return [entry for entry in ranked if reads(entry.signal.code, analysis.hinted)]

    if events := hinted_only([event for subgoal in analysis.subgoals for event in subgoal.events]):
        signal = draw(events, rng, temperature=0.03).signal
        return [Term(signal.name, bonus(analysis) / 2, signal.code, once=True)]
    narrowed = dataclasses.replace(
        analysis, drivers=hinted_only(analysis.drivers), postures=hinted_only(analysis.postures)
    )
    terms = driver_terms(narrowed, 1 / 3, rng) + posture_terms(narrowed, rng)
    return [terms[rng.integers(len(terms))]] if terms else []
