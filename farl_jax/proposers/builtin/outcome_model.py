"""Sets up the regression of a graded outcome on signals, from which a reward can restate what the evaluator values."""

from collections.abc import Sequence

import numpy as np

from farl_jax.proposers.builtin import signals
from farl_jax.proposers.builtin.association import Regression
from farl_jax.proposers.builtin.features import Feature, distance_to_place
from farl_jax.proposers.builtin.quantities import Quantity
from farl_jax.proposers.builtin.signals import Signal, episode_sums
from farl_jax.runs.episodes import Episodes

# A distance counts as near at each of these quantiles of its values.
_NEAR = (0.02, 0.1, 0.3)


def outcome_regression(features: Sequence[Feature], others: Sequence[Signal], episodes: Episodes) -> Regression:
    """Return the regression of the outcome on the sums of `others`, and on what each feature did in an episode.

    A feature's last, highest and lowest value predict an outcome that is not a sum. A reward pays for its change.
    """
    last = np.cumsum(episodes.length) - 1
    rows = [(signal, episode_sums(signal.values, episodes)) for signal in others]
    for feature in features:
        summed = [signals.level(feature), change := signals.change(feature)]
        if not (feature.form == "norm" and feature.sources[0].size == 1):  # Its square is that of the value itself.
            summed.append(signals.deviation(feature))
        if feature.form != "level":
            limits = np.quantile(feature.after, _NEAR)
            summed += [signals.closeness(feature, limit) for limit in limits]
            summed += [signals.threshold(feature, False, limit) for limit in limits]
        rows += [(signal, episode_sums(signal.values, episodes)) for signal in summed]
        extremes = (reduce.reduceat(feature.after, episodes.starts) for reduce in (np.maximum, np.minimum))
        rows += [(change, values) for values in (feature.after[last], *extremes)]
    return Regression(
        [signal for signal, _ in rows], np.array([row for _, row in rows], float), episodes.outcome.astype(float)
    )


def resting_places(quantities: Sequence[Quantity], episodes: Episodes) -> list[Feature]:
    """Return the distance to where the three best episodes end, for each small quantity that ends alike in them."""
    best = np.argsort(-episodes.outcome, kind="stable")[:3]
    last, found = (np.cumsum(episodes.length) - 1)[best], []
    for quantity in quantities:
        if quantity.size <= 3 and quantity.kind in ("point", "level", "angle", "direction") and quantity.moves.any():
            ends, spread = quantity.values[1, last], np.linalg.norm(quantity.values[1].std(axis=0))
            if np.median(np.linalg.norm(ends - (place := np.median(ends, axis=0)), axis=1)) < 0.3 * spread:
                found.append(distance_to_place(quantity, place, "best_end"))
    return found
