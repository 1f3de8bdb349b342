"""What public trajectories say of each raw coordinate: whether actions move it, and whether it marks good episodes."""

from typing import NamedTuple

import numpy as np

from farl_jax.designs.design import MAX_COORDINATES
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.interface import Discrete, Interface

_MAX_STEPS = 30_000
_RESPONSIVE = 0.05  # the share of a change's variance that actions must explain
_SUMMARIES = {"lowest": np.minimum, "highest": np.maximum, "mean": np.add}


class Contrast(NamedTuple):
    """A coordinate's `summary` over an episode, in the better and the worse episodes, and their gap in SDs."""

    coordinate: int
    summary: str
    better: float
    worse: float
    effect: float


def responsiveness(episodes: Episodes, interface: Interface) -> np.ndarray:
    """For each coordinate, the R² of its change, or of that change's size, on the action."""
    episodes, actions = episodes.first(_MAX_STEPS), interface.actions
    inputs = np.eye(actions.size)[episodes.action] if isinstance(actions, Discrete) else episodes.action
    inputs, change = inputs - inputs.mean(axis=0), (episodes.next_obs - episodes.obs).astype(float)

    def explained(values: np.ndarray) -> np.ndarray:
        values = values - values.mean(axis=0)
        fitted = inputs @ np.linalg.lstsq(inputs, values, rcond=1e-6)[0]
        return fitted.var(axis=0) / np.maximum(values.var(axis=0), 1e-12)

    return np.maximum(explained(change), explained(np.abs(change)))


def responsive(episodes: Episodes, interface: Interface) -> list[int]:
    """The coordinates that follow the actions most; the best one even if it hardly does."""
    shares = responsiveness(episodes, interface)
    order = np.argsort(-shares.round(6), kind="stable")[:MAX_COORDINATES].tolist()
    return [i for i in order if shares[i] >= _RESPONSIVE] or order[:1]


def contrasts(episodes: Episodes, count: int) -> list[Contrast]:
    """The coordinates that differ most between the best and the worst third of the episodes."""
    low, high = np.quantile(progress := episodes.progress, [1 / 3, 2 / 3])
    better, worse = progress >= high, progress <= low
    if low == high:  # most episodes are alike, so set the rest against them
        better, worse = (progress > high, worse) if np.any(progress > high) else (better, progress < low)
    if min(better.sum(), worse.sum()) < 2:
        return []
    found = []
    for name, reduction in _SUMMARIES.items():
        values = reduction.reduceat(episodes.next_obs.astype(float), episodes.starts)
        values = values / episodes.length[:, None] if name == "mean" else values
        good, bad = values[better].mean(axis=0), values[worse].mean(axis=0)
        effects = ((good - bad) / np.maximum(values.std(axis=0), 1e-6)).round(3)
        found += [Contrast(i, name, good[i], bad[i], effects[i]) for i in np.flatnonzero(effects).tolist()]
    strongest: dict[int, Contrast] = {}
    for contrast in sorted(found, key=lambda contrast: -abs(contrast.effect)):
        strongest.setdefault(contrast.coordinate, contrast)
    return list(strongest.values())[:count]


def coordinate_name(interface: Interface, coordinate: int) -> str:
    """As a program would read it, by the smallest field that holds it."""
    for field in sorted(interface.fields, key=lambda field: np.size(field.index)):
        for position in np.argwhere(np.asarray(field.index) == coordinate).tolist():
            return f"{field.name}{position or ''}"
    return f"vector[{coordinate}]"
