"""Builds the table of designs that an LLM reads: a line each, with its parent, its change and its results."""

from typing import NamedTuple

import numpy as np

from farl_jax.designs.differences import changed_settings
from farl_jax.proposers.request import Evidence
from farl_jax.runs.entries import Entry

_LEADERS, _WAVES, _MAX_LINES = 10, 3, 48


class Line(NamedTuple):
    """One design's line.

    Attributes:
        entries: Its results, from the shortest training to the longest.
        changes: How it differs from its first parent, or its reward's terms if it has no parent.
        inherited_steps: The steps for which its ancestors had trained the weights from which it first started.
        collapse: The learner's metrics at the steepest fall, if its training outcome rose clearly above that of random
            actions and then lost over half of that gain.
    """

    entries: list[Entry]
    changes: list[str]
    inherited_steps: int
    collapse: dict[str, float]


def history(evidence: Evidence) -> list[Line]:
    """Return a line for each leader, best first, and then for the other designs of the last waves, newest first."""
    by_design: dict[str, list[Entry]] = {}
    for entry in sorted(evidence.history or evidence.entries, key=lambda entry: entry.steps):
        by_design.setdefault(entry.design.id, []).append(entry)
    waves = sorted({entry.wave for entry in evidence.history})[-_WAVES:]
    recent = [entry for entry in reversed(evidence.history) if entry.wave in waves]
    shown = dict.fromkeys(entry.design.id for entry in [*evidence.entries[:_LEADERS], *recent])

    def inherited_steps(entry: Entry) -> int:
        parent = by_design.get(entry.lanes[0].inherited_from or "")
        return parent[0].steps + inherited_steps(parent[0]) if parent else 0

    def line(entries: list[Entry]) -> Line:
        parents = [by_design[parent][-1] for parent in entries[0].origin.parents if parent in by_design]
        last = entries[-1]
        changes = _changes(parents[0], last) if parents else [f"terms {', '.join(_terms(last)) or '-'}"]
        return Line(entries, changes, inherited_steps(entries[0]), _collapse(last, evidence.probe.outcome))

    return [line(by_design[design_id]) for design_id in list(shown)[:_MAX_LINES]]


def _collapse(entry: Entry, at_random: np.ndarray) -> dict[str, float]:
    points = [point for point in entry.results[0].curve if point.outcome is not None]
    outcomes = np.array([point.outcome for point in points], float)
    if len(points) < 3 or (gain := outcomes.max() - at_random.mean()) <= at_random.std():
        return {}
    if outcomes.max() - outcomes[-1] <= gain / 2:
        return {}
    return points[np.diff(outcomes).argmin() + 1].learner_metrics


def _terms(entry: Entry) -> list[str]:
    return [name for point in entry.results[0].curve[-1:] for name in point.terms]


def _changes(parent: Entry, child: Entry) -> list[str]:
    """Describe in short phrases how a design differs from its parent."""
    old, new, found = parent.design, child.design, []
    if old.reward != new.reward:
        terms = [f"+{name}" for name in _terms(child) if name not in _terms(parent)]
        terms += [f"-{name}" for name in _terms(parent) if name not in _terms(child)]
        found.append(f"reward {' '.join(terms) or 'rewritten with the same terms'}")
    found += ["new observation"] * (old.observation != new.observation)
    return found + [f"{name}={'default' if now is None else now}" for name, _, now in changed_settings(old, new)]
