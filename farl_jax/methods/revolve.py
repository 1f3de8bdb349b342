"""The REvolve baseline (Hazra et al., 2025), which evolves rewards by one-term mutations and crossovers.

Designs live on islands, which are separate subpopulations. An island admits only a child that reaches its mean score.
"""

import statistics
from dataclasses import dataclass

import numpy as np

from farl_jax.methods.generations.scheme import (
    Assignment,
    History,
    Scheme,
    Share,
    Size,
    island_name,
    island_of,
    normalised,
    softmax,
)
from farl_jax.runs.entries import Entry, fitnesses

Island = list[Entry]  # An island's members are ordered best first.


def fitness(island: Island) -> float:
    """Return the mean score of an island's members."""
    return statistics.fmean(entry.score for entry in island)


def admit(island: Island, child: Entry, capacity: int) -> Island:
    """Return the island with the child added if it reaches the mean score. A full island drops its worst member."""
    *members, own = fitnesses([*island, child])
    return island if island and own < statistics.fmean(members) else _inserted(island, child, capacity)


def reset(islands: list[Island], capacity: int, rng: np.random.Generator) -> list[Island]:
    """Return the islands after a reset, in which each of the weaker half keeps only its best member.

    Each of those islands also receives one random migrant from a random island of the stronger half.
    """
    values = _values([member for island in islands for member in island])
    order = sorted(range(len(islands)), key=lambda i: -_mean(islands[i], values) if islands[i] else np.inf)
    split = len(order) - len(order) // 2
    stronger, new_islands = [islands[i] for i in order[:split] if islands[i]], list(islands)
    for i in order[split:] if stronger else ():
        source = stronger[rng.integers(len(stronger))]
        new_islands[i] = _inserted(islands[i][:1], source[rng.integers(len(source))], capacity)
    return new_islands


def selection_probabilities(scores: list[float], among: list[float]) -> np.ndarray:
    """Return selection probabilities: the softmax of `scores`, scaled to the paper's 0 to 1 by the range of `among`."""
    return softmax(normalised(scores, among))


def _values(entries: list[Entry]) -> dict[object, float]:
    """Return each entry's score by its key, lowered as `fitnesses` does if it breaks the evaluator's limits."""
    return {entry.key: value for entry, value in zip(entries, fitnesses(entries), strict=True)}


def _mean(island: Island, values: dict[object, float]) -> float:
    return statistics.fmean(values[member.key] for member in island)


def _inserted(island: Island, entry: Entry, capacity: int) -> Island:
    """Return the island with the entry in it, sorted best first and cut to `capacity`."""
    return sorted([*island, *[entry] * (entry not in island)], key=lambda member: member.standing, reverse=True)[
        :capacity
    ]


@dataclass(frozen=True, kw_only=True)
class Revolve(Scheme):
    """The REvolve method. Slots alternate between a one-term mutation and a crossover within one island.

    Attributes:
        islands: The number of islands.
        capacity: The most designs on one island.
        reset_chance: The probability that the weaker islands are reset after a generation other than the first.
    """

    islands: Size
    capacity: Size
    reset_chance: Share

    def settled(self, past: History) -> list[Island]:
        """Rebuild the islands from the history. The first generation's designs are admitted whatever they score."""
        islands: list[Island] = [[] for _ in range(self.islands)]
        for number, generation in enumerate(past.generations):
            for child in generation:
                home = island_of(child)
                islands[home] = (admit if number else _inserted)(islands[home], child, self.capacity)
            if number and (rng := np.random.default_rng([past.seed, number, 1])).random() < self.reset_chance:
                islands = reset(islands, self.capacity, rng)
        return islands

    def assignments(self, past: History, count: int, rng: np.random.Generator) -> list[Assignment]:
        occupied = {i: island for i, island in enumerate(self.settled(past)) if island}
        if not occupied:
            return [Assignment("fresh", purpose=island_name(slot % self.islands)) for slot in range(count)]
        values, assignments = _values(past.entries), []
        scores, means = fitnesses(past.entries), [_mean(island, values) for island in occupied.values()]
        for slot in range(count):
            home = int(rng.choice(list(occupied), p=selection_probabilities(means, scores)))
            island = occupied[home]
            parent_count = min(len(island), 1 + slot % 2)
            drawn = rng.choice(
                len(island),
                parent_count,
                replace=False,
                p=selection_probabilities([values[entry.key] for entry in island], scores),
            )
            parents = tuple(island[i] for i in drawn)
            assignments.append(
                Assignment("cross" if parent_count == 2 else "one_term", parents, purpose=island_name(home))
            )
        return assignments
