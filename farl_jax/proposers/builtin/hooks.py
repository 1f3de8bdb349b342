"""Draws the optional parts of an observation program: a past, a critic's own input, and a filter on the actions.

Each costs training time, so it is drawn only where the evidence gives a reason for it.
"""

from typing import NamedTuple

import numpy as np

from farl_jax.proposers.builtin.analysis import Analysis
from farl_jax.tasks.interface import Box, Interface


class Hooks(NamedTuple):
    """What an observation program has besides its features.

    Attributes:
        history: Whether the policy sees how the observation changed in the last step.
        smoothing: The weight of the last output in the action, or 0 for no filter. The policy sees that output.
        critic: Whether the critic sees the whole raw observation, with its reward-only fields.
        clock: The source code of the features that show a rhythm's phase, if there is one.
    """

    history: bool = False
    smoothing: float = 0.0
    critic: bool = False
    clock: str = ""

    @property
    def lines(self) -> list[str]:
        """The source code of the features that come from the past."""
        changes = ["obs.vector - past.obs[0]"] if self.history else []
        return changes + (["past.action"] if self.smoothing else []) + ([self.clock] if self.clock else [])


def draw_hooks(analysis: Analysis, interface: Interface, rng: np.random.Generator) -> Hooks:
    """Draw the hooks of one program.

    A history is for an observation that hides momentum. A filter is for limits, which jerky actions tend to break. A
    critic's own input is for a task that keeps fields from the policy. A clock is for a rhythm.
    """
    can_smooth = bool(analysis.levers) and isinstance(interface.actions, Box)
    return Hooks(
        history=analysis.hides_momentum and rng.random() < 0.6,
        smoothing=round(rng.uniform(0.2, 0.5), 2) if can_smooth and rng.random() < 0.3 else 0.0,
        critic=interface.visible < interface.size and rng.random() < 0.2,
        clock=analysis.rhythm.clock if analysis.rhythm else "",
    )
