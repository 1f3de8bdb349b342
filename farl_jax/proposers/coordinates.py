"""Statistics of each coordinate of the raw observation, computed from recorded episodes.

They show which coordinates respond to actions, and which distinguish good episodes from bad ones. The prompts report
both, and the novelty bonus chooses its coordinates by them.
"""

from typing import NamedTuple

import numpy as np

from farl_jax.designs.design import MAX_COORDINATES
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.interface import Discrete, Interface

# The regression in `responsiveness` uses at most this many steps.
_MAX_STEPS = 30_000
# A coordinate responds to actions if they explain at least this share of the variance of its change.
_MIN_RESPONSIVENESS = 0.05
_SUMMARIES = {"lowest": np.minimum, "highest": np.maximum, "mean": np.add}


class Contrast(NamedTuple):
    """How one coordinate of the raw observation differs between better and worse episodes.

    Attributes:
        coordinate: The index in the raw observation.
        summary: How the coordinate is reduced over an episode: `lowest`, `highest` or `mean`.
        better: The mean of that summary over the better episodes.
        worse: Its mean over the worse episodes.
        effect: `better - worse`, in standard deviations of the summary over all episodes.
    """

    coordinate: int
    summary: str
    better: float
    worse: float
    effect: float


def responsiveness(episodes: Episodes, interface: Interface) -> np.ndarray:
    """Return how well the action explains each coordinate's change in one step, as an array [coordinates].

    The value is the R² of a linear regression on the action, of the change or of its magnitude, whichever fits better.
    """
    episodes, actions = episodes.first(_MAX_STEPS), interface.actions
    inputs = np.eye(actions.size)[episodes.action] if isinstance(actions, Discrete) else episodes.action
    inputs, change = inputs - inputs.mean(axis=0), (episodes.next_obs - episodes.obs).astype(float)

    def r_squared(values: np.ndarray) -> np.ndarray:
        values = values - values.mean(axis=0)
        fitted = inputs @ np.linalg.lstsq(inputs, values, rcond=1e-6)[0]
        return fitted.var(axis=0) / np.maximum(values.var(axis=0), 1e-12)

    return np.maximum(r_squared(change), r_squared(np.abs(change)))


def responsive(episodes: Episodes, interface: Interface) -> list[int]:
    """Return the coordinates that respond most to actions, or the single best one if none responds enough."""
    shares = responsiveness(episodes, interface)
    order = np.argsort(-shares.round(6), kind="stable")[:MAX_COORDINATES].tolist()
    return [i for i in order if shares[i] >= _MIN_RESPONSIVENESS] or order[:1]


def contrasts(episodes: Episodes, count: int) -> list[Contrast]:
    """Return up to `count` coordinates that differ most between the best and the worst third of the episodes."""
    low, high = np.quantile(progress := episodes.progress, [1 / 3, 2 / 3])
    better, worse = progress >= high, progress <= low
    # If most episodes made the same progress, compare the exceptions with them.
    if low == high:
        better, worse = (progress > high, worse) if np.any(progress > high) else (better, progress < low)
    if min(better.sum(), worse.sum()) < 2:
        return []
    candidates = []
    for name, reduction in _SUMMARIES.items():
        values = reduction.reduceat(episodes.next_obs.astype(float), episodes.starts)
        values = values / episodes.length[:, None] if name == "mean" else values
        good, bad = values[better].mean(axis=0), values[worse].mean(axis=0)
        effects = ((good - bad) / np.maximum(values.std(axis=0), 1e-6)).round(3)
        candidates += [Contrast(i, name, good[i], bad[i], effects[i]) for i in np.flatnonzero(effects).tolist()]
    strongest: dict[int, Contrast] = {}
    for contrast in sorted(candidates, key=lambda contrast: -abs(contrast.effect)):
        strongest.setdefault(contrast.coordinate, contrast)
    return list(strongest.values())[:count]


def coordinate_name(interface: Interface, coordinate: int) -> str:
    """Return the name by which a program would read a coordinate, using the smallest field that holds it."""
    for field in sorted(interface.fields, key=lambda field: np.size(field.index)):
        for position in np.argwhere(np.asarray(field.index) == coordinate).tolist():
            return f"{field.name}{position or ''}"
    return f"vector[{coordinate}]"
