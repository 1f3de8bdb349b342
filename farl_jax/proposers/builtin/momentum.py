"""Tests whether a task has momentum that its observation hides, so that a policy needs a history."""

from collections.abc import Sequence

import numpy as np

from farl_jax.proposers.builtin.quantities import Quantity
from farl_jax.runs.episodes import Episodes

_MAX_COORDINATES = 64  # A history of a larger observation would make the networks too wide.
_MAX_STEPS = 5000
_EXPLAINED = 0.75  # The last change must explain this share of what the observation and the action leave unexplained.


def hides_momentum(quantities: Sequence[Quantity], episodes: Episodes, visible: int) -> bool:
    """Tell whether the policy sees no velocity, while most moving coordinates keep changing as they did a step before.

    Two linear models predict each coordinate's change, one with its last change and one without.
    """
    seen = [quantity for quantity in quantities if max(quantity.coordinates) < visible]
    if visible > _MAX_COORDINATES or any(quantity.kind in ("velocity", "angular_velocity") for quantity in seen):
        return False
    steps = np.setdiff1d(np.arange(len(episodes.obs)), episodes.starts)[:_MAX_STEPS]
    obs, changes = episodes.obs[steps, :visible], (episodes.next_obs - episodes.obs)[:, :visible].astype(float)
    if not (moving := np.flatnonzero(np.count_nonzero(changes[steps], axis=0) > len(steps) / 2)).size:
        return False
    action = episodes.action[steps].reshape(len(steps), -1)
    action = action == np.unique(action)[None] if action.dtype.kind == "i" and action.shape[1] == 1 else action
    present, target = np.column_stack([obs, action, np.ones(len(steps))]), changes[steps][:, moving]

    def error(inputs: np.ndarray) -> np.ndarray:
        return np.var(target - inputs @ np.linalg.lstsq(inputs, target)[0], axis=0)

    alone, with_past = error(present), error(np.column_stack([present, changes[steps - 1][:, moving]]))
    return bool(np.mean((with_past < (1 - _EXPLAINED) * alone) & (alone > 0.01 * target.var(axis=0))) > 0.5)
