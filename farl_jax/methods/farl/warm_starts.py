"""Chooses the new designs that start from their parent's weights, and ranks them apart from the others.

A short training from scratch shows little of what a change does to a competent policy, and never gets beyond the first
milestones. An inherited score is higher whatever the design, so it is only ever compared with other inherited ones.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from farl_jax.methods.farl.ladder import Ladder
from farl_jax.population.layout import static_signature
from farl_jax.runs.entries import Candidate, Entry


def allows_warm_starts(ladder: Ladder, wave: int) -> bool:
    """Tell whether the wave is a later generation of the lowest rung that ranks designs, in a budget that allows them.

    There must be a rung above it, on which every design proves itself from scratch.
    """
    (index, generation), rungs = ladder.position(wave), ladder.budget.rungs
    return ladder.budget.warm_starts and generation > 0 and index == rungs[0].validity and index < len(rungs) - 1


def warm_starts(
    candidates: Sequence[Candidate], purposes: Mapping[str, str], parents: Sequence[Entry]
) -> dict[str, Entry]:
    """Return, by design id, the parent of each new design that has the same networks and inputs as that parent."""
    by_id = {parent.design.id: parent for parent in parents}
    return {
        design.id: parent
        for design, origin in candidates
        if purposes[design.id] == "new" and origin.parents and (parent := by_id.get(origin.parents[0]))
        if design.observation == parent.design.observation and not (design.relay or parent.design.relay)
        if static_signature(design.learner) == static_signature(parent.design.learner)
    }


def in_turns(entries: list[Entry]) -> list[Entry]:
    """Reorder ranked entries so that on each rung the inherited ones and the others take turns.

    An inherited entry never moves ahead of a better one that trained from scratch.
    """
    seen, turns = Counter[tuple[int, bool]](), []
    for entry in entries:
        seen[kind := (entry.steps, entry.inherited)] += 1
        turns.append((-entry.steps, max(seen[kind], seen[entry.steps, False])))
    return [entries[i] for i in sorted(range(len(entries)), key=turns.__getitem__)]
