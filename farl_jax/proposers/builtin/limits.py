"""Draws the reward terms that keep the evaluator's metrics within their limits, and adjusts them to a design's result.

A term's weight acts as a Lagrange multiplier: it grows while its limit is broken, and shrinks once all limits hold.
"""

import numpy as np

from farl_jax.proposers.builtin import rhythms
from farl_jax.proposers.builtin.analysis import Analysis
from farl_jax.proposers.builtin.features import less, round_significant
from farl_jax.proposers.builtin.hints import reads
from farl_jax.proposers.builtin.levers import Lever
from farl_jax.proposers.builtin.recipe import STOP, Term
from farl_jax.proposers.builtin.rhythms import Rhythm
from farl_jax.proposers.builtin.terms import Rng, log_uniform
from farl_jax.runs.entries import Entry

_MARGIN = 0.1  # A peak is penalised from this share of the metric's scale before its limit.


def limit_terms(analysis: Analysis, rng: Rng) -> list[Term]:
    """Draw terms for a new reward: for most limits, and most surely for those that the better episodes break.

    In most rewards they fade in as training goes on, since a policy that is penalised at once learns to keep still.
    """
    if analysis.rhythm and rng.random() < 0.85:
        return _rhythmic_terms(analysis.rhythm, analysis, rng)
    terms, fades = [], bool(analysis.levers) and rng.random() < 0.8
    for alike in _alike(analysis.levers):
        too_high, is_broken = _nearer_limit(float(np.mean([lever.usual for lever in alike])), alike[0].limits)
        if rng.random() < (0.9 if is_broken else 0.8):
            size = (log_uniform(rng, 1, 6) if fades else log_uniform(rng, 0.1, 1)) / len(alike) ** 0.5
            terms += [_term(lever, too_high, size, fades, analysis, rng) for lever in alike]
    return terms


def _rhythmic_terms(rhythm: Rhythm, analysis: Analysis, rng: Rng) -> list[Term]:
    """Draw a term for the rhythm, which takes care of the limits on its flags, and a term for each other limit.

    These can all be heavy, since keeping still does not pay under a rhythm.
    """
    terms = [Term(rhythms.NAME, log_uniform(rng, 12, 22), rhythm.code)]
    covered = {lever.metric for lever in analysis.levers if reads(lever.signal.code, [rhythm.flags.name])}
    for alike in _alike([lever for lever in analysis.levers if lever.metric not in covered]):
        too_high, _ = _nearer_limit(float(np.mean([lever.usual for lever in alike])), alike[0].limits)
        size = log_uniform(rng, 3, 7) / len(alike) ** 0.5
        terms += [_term(lever, too_high, size, True, analysis, rng) for lever in alike]
    return terms


def adjusted(terms: list[Term], parent: Entry, analysis: Analysis, rng: Rng) -> list[Term]:
    """Return the terms with more weight on the limits that `parent` breaks, or with less on all if it breaks none."""
    by_name = {term.name.removeprefix(STOP): term for term in terms}

    def scale(name: str, factor: float) -> None:
        if name in by_name:
            by_name[name] = by_name[name]._replace(weight=by_name[name].weight * factor)

    for alike in _alike(analysis.levers):
        sides = [_nearer_limit(parent.metrics.get(lever.metric) or 0.0, lever.limits) for lever in alike]
        too_high, is_broken = max(sides, key=lambda side: side[1])
        factor, size = log_uniform(rng, 1.3, 3), log_uniform(rng, 1, 4) / len(alike) ** 0.5
        for lever in alike:
            own, opposite = _name(lever, too_high), "" if None in lever.limits else _name(lever, not too_high)
            if not parent.violation:
                scale(own, 0.5)
                scale(opposite, 0.5)
            elif is_broken and opposite in by_name:
                scale(opposite, 1 / factor)
            elif is_broken and own in by_name:
                scale(own, factor)
            elif is_broken:
                by_name[own] = _term(lever, too_high, size, True, analysis, rng)
    return list(by_name.values())


def _alike(levers: list[Lever]) -> list[list[Lever]]:
    """Group the levers that have the same limits, such as one for each leg, so that they are weighted together."""
    distinct = dict.fromkeys(lever.limits for lever in levers)
    return [[lever for lever in levers if lever.limits == limits] for limits in distinct]


def _nearer_limit(value: float, limits: tuple[float | None, ...]) -> tuple[bool, bool]:
    """Tell whether the upper limit is the nearer one to a value, and whether the value breaks the nearer one."""
    low, high = -np.inf if limits[0] is None else limits[0], np.inf if limits[1] is None else limits[1]
    return value - high > low - value, not low <= value <= high


def _name(lever: Lever, too_high: bool) -> str:
    return f"{lever.metric}_too_{'high' if too_high else 'low'}"


def _term(lever: Lever, too_high: bool, size: float, fades: bool, analysis: Analysis, rng: Rng) -> Term:
    """Draw a term against that limit, whose standard deviation is about `size` times that of a main term.

    A peak costs only near its limit, and sometimes ends the training episode instead. Where long episodes are the
    better ones, any other term is shifted to cost nothing under random actions, or a new policy would learn to fall.
    A term that `fades` grows from 0 to that size as training goes on.
    """
    name, code = _name(lever, too_high), lever.signal.code
    weight = float((-size if too_high else size) * np.sign(lever.slope) / analysis.spread(lever.signal.values))
    if lever.total == "max" and too_high and lever.slope > 0:
        edge = round_significant(((lever.limits[1] or 0) - _MARGIN * lever.scale - lever.intercept) / lever.slope)
        if rng.random() < 0.15:
            return Term(STOP + name, -10 * size, f"{code} > {edge}")
        code = f"jnp.maximum({less(code, edge)}, 0)"
    elif analysis.ends_early and analysis.longevity > 0 and lever.total == "mean" and lever.signal.values.dtype != bool:
        code = less(code, round_significant(float(lever.signal.values[: analysis.probe_steps].mean())))
    return Term(name, weight, f"step.progress**2 * ({code})" if code and fades else code)
