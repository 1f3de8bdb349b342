"""Finds the step at which a task draws a command or a target anew.

A critic cannot foresee the new value, so that step adds noise to its targets. Training episodes that end just before it
are free of that noise, but never show the policy a change of command.
"""

from collections.abc import Sequence

import numpy as np

from farl_jax.proposers.builtin.quantities import Quantity
from farl_jax.runs.episodes import Episodes

_FEWEST_STEPS = 30  # Shorter training episodes would not show the lasting effects of an action.
_FEWEST_EPISODES = 2


def steps_before_redraw(quantities: Sequence[Quantity], episodes: Episodes) -> int | None:
    """Return the number of steps before the first redraw, or None if the episodes show none.

    A redrawn quantity starts at a random value, and keeps it until the same step in most episodes that last so long.
    """
    times, found = np.arange(len(episodes.obs)) - np.repeat(episodes.starts, episodes.length), []
    for quantity in quantities:
        starts_at_random = len(np.unique(quantity.values[0, episodes.starts], axis=0)) > len(episodes.length) / 4
        if starts_at_random and (changes := times[quantity.moves]).size and (first := changes.min()) >= _FEWEST_STEPS:
            count = np.count_nonzero(changes == first)
            if count >= max(_FEWEST_EPISODES, np.count_nonzero(episodes.length > first) / 2):
                found.append(int(first))
    return min(found, default=None)
