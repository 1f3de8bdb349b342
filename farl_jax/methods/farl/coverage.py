"""Coverage (C.1): the next design is the one with the most components and pairs that nothing has trained yet."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

Key = tuple[str, ...]


class Traits(NamedTuple):
    """A design as coverage sees it. `view` is raw, subset or augmented; the two programs go by their ids."""

    learner: str
    view: str
    family: str
    exploration: str
    network: str = ""
    observation: str = ""
    reward: str = ""


def keys(traits: Traits) -> frozenset[Key]:
    """Each component, and each pair among the learner, view, reward family and exploration."""
    singles = list(traits._asdict().items())
    return frozenset([*singles, *((*a, *b) for a, b in itertools.combinations(singles[:4], 2))])


def next_to_cover(options: Sequence[frozenset[Key]], trained: Counter[Key]) -> int:
    """Where nothing is left to cover, the least represented option. Ties go to the earliest."""

    def merit(i: int) -> tuple[int, int]:
        uncovered = sum(not trained[key] for key in options[i])
        return uncovered, 0 if uncovered else -sum(trained[key] for key in options[i])

    return max(range(len(options)), key=merit)
