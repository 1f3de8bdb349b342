"""Summarises one design's training as the evidence from which a proposer diagnoses it (FARL paper, D.1).

It also strips an entry down to its final scores, for the paper's ablation A2 (`rich_evidence=false`).
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from farl_jax.designs.results import Checkpoint, LaneResult
from farl_jax.methods.farl.frontier import frontier, relay_milestone
from farl_jax.methods.farl.learning_curves import (
    is_farmed,
    milestone_dynamics,
    milestones_of,
    quarter_means,
    window_rates,
)
from farl_jax.proposers.diagnosis_request import EarlyAndLate, MilestoneRates, Report
from farl_jax.proposers.direction import correlation
from farl_jax.runs.entries import Entry


def report(entry: Entry, others: list[Entry], floor: float = 0.0) -> Report:
    """Return the report on an entry, averaged over its seeds.

    A relay's source is looked for among the `others`. `floor` is the outcome of random actions.
    """
    results, last = entry.results, entry.results[0].curve[-1]

    def change(read: Callable[[Checkpoint], float | None]) -> EarlyAndLate | None:
        curves = [[value for point in result.curve if (value := read(point)) is not None] for result in results]
        means = [quarter_means(values) for values in curves if values]
        return EarlyAndLate(*np.mean(means, axis=0).tolist()) if means else None

    def change_of(group: str, name: str, factor: float = 1.0) -> EarlyAndLate:
        early, late = change(lambda point: getattr(point, group).get(name)) or (0.0, 0.0)
        return EarlyAndLate(factor * early, factor * late)

    def milestone_summary(name: str) -> MilestoneRates:
        early, late, _ = np.mean([window_rates(result.curve, name) for result in results], axis=0).tolist()
        rate = float(np.mean([result.score.rate(name) for result in results if result.score]))
        return MilestoneRates(rate, EarlyAndLate(early, late), milestone_dynamics(results, name))

    pairs = np.array([(p.episode_return, p.outcome) for result in results for p in result.curve if p.episodes])
    return Report(
        entry=entry,
        outcome=change(lambda point: point.outcome),
        episode_return=change(lambda point: point.episode_return),
        stages={name: milestone_summary(name) for name in milestones_of(entry)},
        frontier=frontier(entry),
        relay_from=relay_milestone(entry, others),
        terms={name: change_of("terms", name, entry.design.weights.get(name, 1.0)) for name in last.terms},
        learner_metrics={name: change_of("learner_metrics", name) for name in last.learner_metrics},
        agreement=float(correlation(*pairs.T)) if len(pairs) > 2 else None,
        farmed=is_farmed(entry, floor),
    )


def final_scores_only(entry: Entry) -> Entry:
    """Return the entry without its learning curves, milestones and other diagnostics."""

    def stripped(result: LaneResult) -> LaneResult:
        score = result.score and dataclasses.replace(result.score, milestones={})
        return LaneResult(result.status, result.trained_steps, [], score)

    lanes = [dataclasses.replace(lane, result=stripped(lane.result)) for lane in entry.lanes]
    return dataclasses.replace(entry, lanes=lanes)
