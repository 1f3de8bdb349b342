"""Draws ways to explore on purpose, for when nothing has succeeded or the search has stalled.

Each picks a candidate measure of progress, and either pays for extending it or counts visits to its values.
"""

import numpy as np

from farl_jax.designs.design import MAX_COORDINATES, Novelty
from farl_jax.proposers.builtin import signals
from farl_jax.proposers.builtin.analysis import Analysis
from farl_jax.proposers.builtin.features import Feature, round_significant
from farl_jax.proposers.builtin.hints import reads
from farl_jax.proposers.builtin.recipe import Term
from farl_jax.proposers.builtin.terms import Rng, bonus, log_uniform, shortening, term_of

_MOST_COUNTED = 4  # Visits are counted over at most this many coordinates, unless one quantity has more.


def exploring_terms(analysis: Analysis, rng: Rng, staged: bool = False) -> list[Term]:
    """Draw a term that shortens a distance, or that drives a feature up, down or away from its usual value.

    A feature is less likely to be drawn the more designs have paid for it. `terms.towards` explains `staged`.
    """
    if not (features := [*analysis.features, *(f for f in analysis.counts if np.ptp(f.after))]):
        return []
    odds = np.array([_promise(feature, analysis) for feature in features])
    feature = features[rng.choice(len(features), p=odds / odds.sum())]
    spread = analysis.spread(feature.after)
    if feature.form == "distance" or (feature.form == "norm" and rng.random() < (0.5 if _is_point(feature) else 0.1)):
        return [shortening(feature, bonus(analysis) * log_uniform(rng, 0.3, 1.5), analysis, rng, staged)]
    if feature.form == "level" and rng.random() < 0.3:
        centre = float(feature.after[: analysis.probe_steps].mean())
        return [term_of(signals.deviation(feature, centre * (abs(centre) > spread / 2)), 0.1 / spread**2)]
    sign = 1 if feature.form == "norm" else rng.choice([-1, 1])
    if staged or rng.random() < 0.5:
        return [term_of(signals.change(feature), sign * 0.25 * bonus(analysis) / spread)]
    return [term_of(signals.level(feature), sign * 0.3 / spread)]


def _is_point(feature: Feature) -> bool:
    return feature.sources[0].kind in ("point", "level")


def _promise(feature: Feature, analysis: Analysis) -> float:
    """Return the odds of exploring a feature. Noise, which is unrelated from one step to the next, has hardly any."""
    prior = {"distance": 4.0 if feature.form == "distance" and _is_point(feature) else 1.0, "norm": 1.5}
    tries = sum(times for name, times in analysis.tried.items() if name.startswith(feature.name))
    hinted = 4 if reads(feature.code("obs"), analysis.hinted) else 1
    return prior.get(feature.form, 1.0) * hinted * (0.02 if is_noise(feature.values) else 1) / (1 + tries) ** 0.5


def is_noise(values: np.ndarray) -> bool:
    """Tell whether values [2, steps, ...] after a step are nearly unrelated to those before it."""
    return bool(np.all((values[1] - values[0]).var(axis=0) > 1.8 * values[1].var(axis=0)))


def visit_counts(analysis: Analysis, size: float, rng: Rng) -> Novelty | None:
    """Draw a bonus of about `size` for rare values of a few quantities that move, together with any flags.

    The flags make a place new again once something has happened, such as a key being picked up.
    """
    moving = [q for q in analysis.quantities if q.moves.any() and not (is_noise(q.values) or q.is_flags)]
    odds = np.array([3.0 if q.kind == "point" else 1.0 for q in moving])
    scales, wanted = dict[int, float](), rng.integers(2, _MOST_COUNTED + 1)
    for i in rng.choice(len(moving), len(moving), replace=False, p=odds / odds.sum()) if moving else ():
        if len(scales) + moving[i].size <= wanted or not scales:
            spreads = moving[i].values[1].std(axis=0) * log_uniform(rng, 0.5, 2)
            scales |= {c: s for c, s in zip(moving[i].coordinates, spreads, strict=True) if s > 0}
    scales |= {coordinate: unit / 4 for coordinate, unit in analysis.switches.items()}
    if not (counted := tuple(scales)[:MAX_COORDINATES]):
        return None
    weight = round_significant(size * log_uniform(rng, 0.3, 3), 2)
    return Novelty(weight, counted, tuple(round_significant(scales[i], 2) for i in counted))
