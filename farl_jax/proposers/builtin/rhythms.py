"""Finds a rhythm in which two groups of flags can take turns, as the contacts of a walker's feet do in a gait.

A policy that is paid for keeping to a rhythm, and that sees its clock, learns to step far sooner than one that is paid
for a speed alone.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from farl_jax.proposers.builtin.quantities import Quantity
from farl_jax.proposers.builtin.signals import AFTER
from farl_jax.runs.episodes import Episodes

NAME = "rhythm"  # The name of the reward term.
_MAX_FLAGS = 8
_LEAST_SWITCHING = 0.05  # Under random actions, each flag must switch in at least this share of the steps.
_STEPS = 10_000  # At most this many of the probe's steps count. Every analysis has them.
_SLOWER = 1.15  # A turn lasts this many times as long as a flag keeps its value under random actions.


class Rhythm(NamedTuple):
    """A pattern in which the flags of one group are on while those of the other are off.

    Attributes:
        flags: The quantity that holds the flags.
        groups: The group of each flag, 0 or 1.
        turn: The number of steps after which the groups change over.
    """

    flags: Quantity
    groups: tuple[int, ...]
    turn: int

    @property
    def code(self) -> str:
        """The source code of the share of the flags that keep to the rhythm in a step."""
        wanted = f"(step.t // {self.turn} + jnp.array({list(self.groups)})) % 2"
        return f"jnp.mean({self.flags.template.format(o=AFTER)} == {wanted})"

    @property
    def clock(self) -> str:
        """The source code of the two features that show a policy the rhythm's phase."""
        return f"jnp.sin(jnp.pi * (past.t / {self.turn} + jnp.array([0, 0.5])))"


def find_rhythm(quantities: Sequence[Quantity], probe: Episodes) -> Rhythm | None:
    """Return a rhythm for the first few flags that random actions keep switching, or None if there are none.

    The quantities' values must begin with the steps of the `probe`. No other steps count, so all designs of a search
    get the same rhythm, and the reward of one fits the clock of another.
    """
    probe = probe.first(_STEPS)
    for quantity in quantities:
        if quantity.is_flags and 2 <= quantity.size <= _MAX_FLAGS:
            before, after = quantity.values[:, : len(probe.obs)] > 0
            if (switching := np.mean(before != after, axis=0)).min() >= _LEAST_SWITCHING:
                turn = max(2, round(_SLOWER / switching.mean()))
                return Rhythm(quantity, _safest_groups(after, probe, 2 * turn), turn)
    return None


def _safest_groups(flags: np.ndarray, episodes: Episodes, soon: int) -> tuple[int, ...]:
    """Halve the flags [steps, flags] so that steps with just one half on are least often `soon` before an end.

    On four legs that picks the diagonal pairs, since a body tips over on any other pair.
    """
    count = flags.shape[1]
    ends_soon = np.repeat(episodes.starts + episodes.length, episodes.length) - np.arange(len(flags)) <= soon

    def risk(groups: tuple[int, ...]) -> float:
        agreeing = np.sum(flags == np.array([groups], bool), axis=1)
        matches = (agreeing == 0) | (agreeing == count)
        return (ends_soon[matches].sum() + 1) / (matches.sum() + 2)  # A pattern that never occurred gets 1/2.

    return min((groups for groups in itertools.product((0, 1), repeat=count) if sum(groups) == count // 2), key=risk)
