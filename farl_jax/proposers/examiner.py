"""The interface through which the LLM proposer looks at trained policies, and tries rewards on their episodes."""

from typing import NamedTuple, Protocol

import numpy as np

from farl_jax.runs.entries import Entry
from farl_jax.runs.episodes import Episodes


class Picture(NamedTuple):
    """An image for a model that can see.

    Attributes:
        caption: What it shows, in a sentence.
        png: The contents of a PNG file.
    """

    caption: str
    png: bytes


class Behaviour(NamedTuple):
    """What one seed's deterministic policy did in the first selection episodes.

    Attributes:
        seed: The seed's index among its design's lanes.
        episodes: The episodes.
        is_controller: Whether the policy copies actions that its observation program computes.
    """

    seed: int
    episodes: Episodes
    is_controller: bool


class Payments(NamedTuple):
    """What a reward program makes of some episodes, at the end of its curriculum.

    Attributes:
        episodes: The episodes.
        terms: The unweighted value of each term in each step, by name, of shape [steps].
        stops: Whether the program's `end_episode` is true in each step, of shape [steps].
    """

    episodes: Episodes
    terms: dict[str, np.ndarray]
    stops: np.ndarray


class Examiner(Protocol):
    """Runs policies and rewards for a proposer. It returns only what the proposer may see."""

    def behaviour(self, entry: Entry) -> Behaviour | None:
        """Return the behaviour of an entry's best seed, or None if it cannot be run."""

    def payments(self, reward: str, entry: Entry | None) -> Payments:
        """Apply a checked reward program to the episodes of an entry's `behaviour`, or with None to the probe's."""

    def frames(self, entry: Entry, episode: int) -> Picture | None:
        """Return a strip of frames of an episode of an entry's `behaviour`, or None if there can be none."""

    def curves(self, entry: Entry) -> Picture | None:
        """Return a plot of an entry's learning curves, or None if no pictures are wanted."""
