"""Compares methods over a suite of tasks, by the interquartile mean and a stratified bootstrap (Agarwal et al., 2021).

An outcome is normalised so that random actions get 0 and the task's `top` gets 1.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from farl_jax.report.formatting import markdown_table

CEILING = 0.95  # On a bounded task, a search with this normalised outcome has hit the ceiling.
_RESAMPLES = 10_000

Scores = Sequence[Sequence[float]]  # For each task, the normalised outcome of each search.


class Estimate(NamedTuple):
    """A statistic and its 95% percentile interval. The bounds are None if some task has only one search."""

    value: float
    low: float | None = None
    high: float | None = None

    def text(self, sign: str = "") -> str:
        interval = "" if self.low is None else f" ({self.low:{sign}.2f} to {self.high:{sign}.2f})"
        return f"{self.value:{sign}.2f}{interval}"


def interquartile_mean(scores: Scores, baseline: Scores | None = None) -> Estimate:
    """Return the mean of the middle half of all scores, less that of a `baseline` if one is given.

    The interval comes from resampling the searches of each task apart from the others', and each method's apart too.
    """
    rng = np.random.default_rng(0)

    def with_resamples(by_task: Scores) -> np.ndarray:
        samples = [np.vstack([task, rng.choice(task, (_RESAMPLES, len(task)))]) for task in by_task]
        return stats.trim_mean(np.hstack(samples), 0.25, axis=1)

    values = with_resamples(scores) - (with_resamples(baseline) if baseline else 0)
    if min(map(len, [*scores, *(baseline or ())])) < 2:  # Resampling one search would show no spread at all.
        return Estimate(values[0])
    return Estimate(values[0], *np.quantile(values[1:], [0.025, 0.975]))


def aggregate_table(results: Mapping[str, Any]) -> str:
    """Return a Markdown table with a line for each row of an experiment that has results on every task of its suite.

    A row is compared with the baseline's searches on the same seeds. A search without a champion counts as 0.
    """
    scales, baseline = results["scales"], results["baseline"]

    def normalised(run: Mapping[str, Any]) -> float:
        scale = scales[run["column"]]
        return (run["outcome"]["mean"] - scale["floor"]) / (scale["top"] - scale["floor"]) if run["outcome"] else 0.0

    def scores(runs: list[Any]) -> Scores:
        return [[normalised(run) for run in runs if run["column"] == column] for column in scales]

    lines = []
    for row in results["rows"]:
        if not all(own := scores(runs := [run for run in results["runs"] if run["row"] == row])):
            continue
        seeds = {run["seed"] for run in runs}
        other = scores([run for run in results["runs"] if run["row"] == baseline and run["seed"] in seeds])
        difference = interquartile_mean(own, other).text("+") if row != baseline and all(other) else ""
        below = [run for run in runs if not (scales[run["column"]]["bounded"] and normalised(run) >= CEILING)]
        late = f"{sum(bool(run['champion'] and run['champion']['after_feedback']) for run in below)} of {len(below)}"
        mean = f"{np.mean(list(map(np.mean, own))):.2f}"
        lines.append([row, str(len(runs)), interquartile_mean(own).text(), difference, mean, late])
    head = ["", "Searches", "Interquartile mean", f"Less that of {baseline}", "Mean", "Champions from feedback"]
    return markdown_table(head, lines) + "\n"
