"""REvolve (Hazra et al., 2025): one-term mutations and crossovers, on islands that admit only the fit."""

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
from farl_jax.runs.entries import Entry

Island = list[Entry]  # best first


def fitness(island: Island) -> float:
    return statistics.fmean(entry.score for entry in island)


def admitted(island: Island, child: Entry, capacity: int) -> Island:
    """A child joins if it reaches the island's mean, and the worst leaves a full one."""
    return island if island and child.score < fitness(island) else _with(island, child, capacity)


def reset(islands: list[Island], capacity: int, rng: np.random.Generator) -> list[Island]:
    """The weaker half keep only their best, and each takes one migrant from a stronger island."""
    order = sorted(range(len(islands)), key=lambda i: -fitness(islands[i]) if islands[i] else np.inf)
    split = len(order) - len(order) // 2
    stronger, after = [islands[i] for i in order[:split] if islands[i]], list(islands)
    for i in order[split:] if stronger else ():
        source = stronger[rng.integers(len(stronger))]
        after[i] = _with(islands[i][:1], source[rng.integers(len(source))], capacity)
    return after


def odds(scores: list[float], among: list[float]) -> np.ndarray:
    """A softmax of fitness, which is first scaled to the paper's range of 0 to 1."""
    return softmax(normalised(scores, among))


def _with(island: Island, entry: Entry, capacity: int) -> Island:
    return sorted([*island, *[entry] * (entry not in island)], key=lambda member: -member.score)[:capacity]


@dataclass(frozen=True, kw_only=True)
class Revolve(Scheme):
    islands: Size
    capacity: Size
    reset_chance: Share

    def settled(self, past: History) -> list[Island]:
        """The first generation founds the islands, whatever it scores."""
        islands: list[Island] = [[] for _ in range(self.islands)]
        for number, generation in enumerate(past.generations):
            for child in generation:
                home = island_of(child)
                islands[home] = (admitted if number else _with)(islands[home], child, self.capacity)
            if number and (rng := np.random.default_rng([past.seed, number, 1])).random() < self.reset_chance:
                islands = reset(islands, self.capacity, rng)
        return islands

    def assignments(self, past: History, count: int, rng: np.random.Generator) -> list[Assignment]:
        peopled = {i: island for i, island in enumerate(self.settled(past)) if island}
        if not peopled:
            return [Assignment("fresh", purpose=island_name(place % self.islands)) for place in range(count)]
        scores, assignments = [entry.score for entry in past.entries], []
        for place in range(count):
            home = int(rng.choice(list(peopled), p=odds(list(map(fitness, peopled.values())), scores)))
            island = peopled[home]
            wanted = min(len(island), 1 + place % 2)
            drawn = rng.choice(len(island), wanted, replace=False, p=odds([entry.score for entry in island], scores))
            parents = tuple(island[i] for i in drawn)
            assignments.append(Assignment("cross" if wanted == 2 else "one_term", parents, purpose=island_name(home)))
        return assignments
