"""The coverage rule (FARL paper, C.1), by which `recombination` chooses among possible designs.

It prefers the design with the most components, and pairs of components, that no trained design has.
"""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

Key = tuple[str, ...]  # One component as (trait, value), or a pair as (trait, value, trait, value).


class Traits(NamedTuple):
    """The components of a design that coverage counts.

    Attributes:
        learner: The learner's name.
        view: The kind of observation: `raw`, `subset` or `augmented`.
        family: The reward's family, or the reward program's id if the proposer named none.
        exploration: The exploration profile.
        network: The network's name.
        observation: The observation program's id.
        reward: The reward program's id.
    """

    learner: str
    view: str
    family: str
    exploration: str
    network: str = ""
    observation: str = ""
    reward: str = ""


def keys(traits: Traits) -> frozenset[Key]:
    """Return a key for each component, and for each pair among the learner, view, reward family and exploration."""
    singles = list(traits._asdict().items())
    return frozenset([*singles, *((*a, *b) for a, b in itertools.combinations(singles[:4], 2))])


def next_to_cover(options: Sequence[frozenset[Key]], trained: Counter[Key]) -> int:
    """Return the index of the option with the most keys whose count in `trained` is zero.

    If no option has such a key, it is the one whose keys have the lowest total count. Ties go to the earliest.
    """

    def merit(i: int) -> tuple[int, int]:
        uncovered = sum(not trained[key] for key in options[i])
        return uncovered, 0 if uncovered else -sum(trained[key] for key in options[i])

    return max(range(len(options)), key=merit)
