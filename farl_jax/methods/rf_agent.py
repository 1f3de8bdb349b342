"""The RF-Agent baseline (Gao et al., 2026), a Monte Carlo tree search over rewards.

Each node of the tree is a trained design. Each generation selects one node and adds children to it.
"""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from farl_jax.methods.generations.scheme import Assignment, History, Scheme, Size, normalised, softmax
from farl_jax.proposers.request import Operator
from farl_jax.runs.entries import Entry, fitnesses, ranked

# The operators that expand a node. A smaller generation continues this cycle from where the previous one stopped.
EXPANSION: tuple[Operator, ...] = ("mutate", "rebalance", "cross", "follow", "mutate", "rebalance", "cross", "differ")
# `cross` draws its partners from the 10 best designs, `follow` sees up to 4 designs on the path to the root, and
# `differ` sees up to 3 designs from other branches.
_CROSS_POOL, _FOLLOW_LENGTH, _DIFFER_EXAMPLES = 10, 4, 3


@dataclass(eq=False)
class Node:
    """One design in the search tree.

    Attributes:
        entry: The design and its result.
        parent: The node of the design's first parent, or None if the design has no parent.
        q: The node's value, which starts as its score and is updated by `backup_value`.
        scores: The scores of this design and of all its descendants. Their number is the node's visit count.
        children: The nodes whose `parent` is this one.
    """

    entry: Entry
    parent: "Node | None"
    q: float
    scores: list[float]
    children: list["Node"] = field(default_factory=list)

    def path(self) -> Iterator["Node"]:
        """Yield this node and then its ancestors, nearest first."""
        yield self
        if self.parent:
            yield from self.parent.path()


def exploration(done: float) -> float:
    """Return UCT's exploration coefficient c, where `done` is the share n / B of the planned evaluations so far."""
    return 0.1 + 0.3 * (1 - done)


def uct(q: np.ndarray, visits: np.ndarray, parent_visits: int, ratings: np.ndarray, done: float) -> np.ndarray:
    """Return the upper confidence bound (UCT) of each of a set of sibling nodes.

    `q`, `visits` and the proposer's `ratings` have shape [siblings], and `q` is already normalised to [0, 1].
    """
    return q + exploration(done) * (np.sqrt(2 * math.log(parent_visits + 1) / visits) + softmax(ratings))


def backup_value(q: float, best_child: float, mean: float, done: float) -> float:
    """Return a node's new value, a blend of its old `q`, its best child's value and its subtree's `mean` score.

    The weight of the mean falls to zero as `done`, the share of the planned evaluations so far, rises to 1.
    """
    mean_weight = 0.15 * (1 - done)
    return (0.3 - mean_weight) * q + 0.7 * best_child + mean_weight * mean


@dataclass(frozen=True, kw_only=True)
class RfAgent(Scheme):
    """The RF-Agent method.

    Attributes:
        depth: The most levels in the tree.
    """

    depth: Size

    rated: ClassVar[bool] = True

    def tree(self, entries: list[Entry]) -> list[Node]:
        """Build the tree, and return its nodes in the order of evaluation. A design is a child of its first parent."""
        nodes: dict[str, Node] = {}
        for n, (entry, score) in enumerate(zip(entries, fitnesses(entries), strict=True), 1):
            parent = nodes[entry.origin.parents[0]] if entry.origin.parents else None
            nodes[entry.design.id] = node = Node(entry, parent, score, [score])
            if parent:
                parent.children.append(node)
                for ancestor in parent.path():
                    ancestor.scores.append(score)
                    best = max(child.q for child in ancestor.children)
                    ancestor.q = backup_value(ancestor.q, best, statistics.fmean(ancestor.scores), self._share_done(n))
        return list(nodes.values())

    def selected(self, nodes: list[Node]) -> Node:
        """Return the node to expand, found by descending from the parentless nodes to the child with the highest UCT.

        The descent ends at a leaf, or at the last level that may have children.
        """
        level, parent_visits, values = (
            [node for node in nodes if not node.parent],
            len(nodes),
            [node.q for node in nodes],
        )
        for _ in range(max(1, self.depth - 1)):
            node_visits, ratings = np.array([(len(node.scores), node.entry.origin.rating) for node in level]).T
            bounds = uct(
                normalised([node.q for node in level], values),
                node_visits,
                parent_visits,
                ratings,
                self._share_done(len(nodes)),
            )
            chosen = level[int(bounds.argmax())]
            if not (level := chosen.children):
                break
            parent_visits = len(chosen.scores)
        return chosen

    def assignments(self, past: History, count: int, rng: np.random.Generator) -> list[Assignment]:
        if not (nodes := self.tree(past.entries)):
            return [Assignment("fresh")] * count
        path = list(self.selected(nodes).path())
        leaf = path[0].entry
        partners = [(rank, e) for rank, e in enumerate(ranked(past.entries)[:_CROSS_POOL]) if e is not leaf]
        other_branches = [node.entry for node in nodes if path[-1] not in node.path()]

        def assign(operator: Operator) -> Assignment:
            if operator == "cross" and partners:
                weights = np.array([1 / (rank + 2) for rank, _ in partners])
                partner_count = min(len(partners), int(rng.integers(1, 4)))
                drawn = rng.choice(len(partners), partner_count, replace=False, p=weights / weights.sum())
                return Assignment(operator, (leaf, *(partners[i][1] for i in drawn)))
            if operator == "follow":
                return Assignment(operator, tuple(node.entry for node in path[:_FOLLOW_LENGTH]))
            if operator == "differ":
                return Assignment(
                    operator,
                    (leaf,),
                    tuple(other_branches[i] for i in rng.permutation(len(other_branches))[:_DIFFER_EXAMPLES]),
                )
            return Assignment("mutate" if operator == "cross" else operator, (leaf,))

        earlier_slots = sum(map(self.size, range(1, len(past.generations))))
        return [assign(EXPANSION[slot % len(EXPANSION)]) for slot in range(earlier_slots, earlier_slots + count)]

    def _share_done(self, evaluations: int) -> float:
        return min(1.0, evaluations / self.candidates)
