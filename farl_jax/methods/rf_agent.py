"""RF-Agent (Gao et al., 2026): a tree search over rewards. A generation expands one leaf."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from farl_jax.methods.generations.scheme import Assignment, History, Scheme, Size, normalised, softmax
from farl_jax.proposers.request import Operator
from farl_jax.runs.entries import Entry, ranked

# A smaller generation goes on in this order where the last one stopped.
EXPANSION: tuple[Operator, ...] = ("mutate", "rebalance", "cross", "follow", "mutate", "rebalance", "cross", "differ")
_PARTNERS, _PATH, _UNLIKE = 10, 4, 3


@dataclass(eq=False)
class Node:
    """`scores` are of the designs at and below it, so their number is its visits."""

    entry: Entry
    parent: "Node | None"
    q: float
    scores: list[float]
    children: list["Node"] = field(default_factory=list)

    def path(self) -> Iterator["Node"]:
        """From this node up."""
        yield self
        if self.parent:
            yield from self.parent.path()


def exploration(done: float) -> float:
    """c, where `done` is the share n / B of the evaluations."""
    return 0.1 + 0.3 * (1 - done)


def uct(q: np.ndarray, visits: np.ndarray, parent_visits: int, ratings: np.ndarray, done: float) -> np.ndarray:
    """For siblings, whose `q` is normalised."""
    return q + exploration(done) * (np.sqrt(2 * math.log(parent_visits + 1) / visits) + softmax(ratings))


def backed_up(q: float, best_child: float, mean: float, done: float) -> float:
    memory = 0.15 * (1 - done)
    return (0.3 - memory) * q + 0.7 * best_child + memory * mean


@dataclass(frozen=True, kw_only=True)
class RfAgent(Scheme):
    depth: Size

    rated: ClassVar[bool] = True

    def tree(self, entries: list[Entry]) -> list[Node]:
        """Every node, in the order of evaluation. A design hangs below the first of its parents."""
        nodes: dict[str, Node] = {}
        for n, entry in enumerate(entries, 1):
            parent = nodes[entry.origin.parents[0]] if entry.origin.parents else None
            nodes[entry.design.id] = node = Node(entry, parent, entry.score, [entry.score])
            if parent:
                parent.children.append(node)
                for above in parent.path():
                    above.scores.append(entry.score)
                    best = max(child.q for child in above.children)
                    above.q = backed_up(above.q, best, statistics.fmean(above.scores), self._done(n))
        return list(nodes.values())

    def selected(self, nodes: list[Node]) -> Node:
        """Down from the first nodes by UCT, to a leaf or to the last level that may have children."""
        level, visits, values = [node for node in nodes if not node.parent], len(nodes), [node.q for node in nodes]
        for _ in range(max(1, self.depth - 1)):
            own, ratings = np.array([(len(node.scores), node.entry.origin.rating) for node in level]).T
            merits = uct(normalised([node.q for node in level], values), own, visits, ratings, self._done(len(nodes)))
            chosen = level[int(merits.argmax())]
            if not (level := chosen.children):
                break
            visits = len(chosen.scores)
        return chosen

    def assignments(self, past: History, count: int, rng: np.random.Generator) -> list[Assignment]:
        if not (nodes := self.tree(past.entries)):
            return [Assignment("fresh")] * count
        path = list(self.selected(nodes).path())
        leaf = path[0].entry
        partners = [(rank, e) for rank, e in enumerate(ranked(past.entries)[:_PARTNERS]) if e is not leaf]
        elsewhere = [node.entry for node in nodes if path[-1] not in node.path()]

        def ask(operator: Operator) -> Assignment:
            if operator == "cross" and partners:
                odds = np.array([1 / (rank + 2) for rank, _ in partners])
                wanted = min(len(partners), int(rng.integers(1, 4)))
                drawn = rng.choice(len(partners), wanted, replace=False, p=odds / odds.sum())
                return Assignment(operator, (leaf, *(partners[i][1] for i in drawn)))
            if operator == "follow":
                return Assignment(operator, tuple(node.entry for node in path[:_PATH]))
            if operator == "differ":
                return Assignment(
                    operator, (leaf,), tuple(elsewhere[i] for i in rng.permutation(len(elsewhere))[:_UNLIKE])
                )
            return Assignment("mutate" if operator == "cross" else operator, (leaf,))

        dealt = sum(map(self.size, range(1, len(past.generations))))
        return [ask(EXPANSION[place % len(EXPANSION)]) for place in range(dealt, dealt + count)]

    def _done(self, evaluations: int) -> float:
        return min(1.0, evaluations / self.candidates)
