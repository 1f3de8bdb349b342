"""Methods side by side, as a Markdown and a CSV table."""

import csv
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from farl_jax.report.figures import figure, markdown_table, markdown_text

Results = Sequence[Mapping[str, Any]]  # one method's result.json for each repeat
_COSTS = ("tokens", "usd", "training_steps", "env_steps", "wall_s")


class Row(NamedTuple):
    """A method over its repeats. A repeat in which no design trained has `failed`: it has a cost, and no outcome."""

    method: str
    proposer: str
    repeats: int
    failed: int
    stopped: str
    mean: float | None
    sd: float | None
    ci_low: float | None
    ci_high: float | None
    human_normalised: float | None
    tokens: float
    usd: float
    training_steps: float
    env_steps: float
    wall_s: float


def outcomes(results: Results) -> list[float]:
    return [result["outcome"]["mean"] for result in results if result["outcome"]]


def interval(values: list[float]) -> tuple[float | None, float | None]:
    """The 95% percentile bootstrap of the mean."""
    if len(values) < 2:
        return None, None
    import scipy.stats  # slow to load, and only a comparison needs it

    found = scipy.stats.bootstrap([values], np.mean, method="percentile", rng=np.random.default_rng(0))
    return float(found.confidence_interval.low), float(found.confidence_interval.high)


def human_normalised(score: float | None, human: float | None, sparse: float | None) -> float | None:
    """(method - sparse) / (human - sparse). Unless the human reward beats the sparse one, that would mislead."""
    if score is None or human is None or sparse is None or human <= sparse:
        return None
    return (score - sparse) / (human - sparse)


def rows(results: Mapping[str, Results], proposers: Mapping[str, str]) -> list[Row]:
    means = {method: statistics.fmean(found) for method, runs in results.items() if (found := outcomes(runs))}

    def row(method: str, runs: Results) -> Row:
        found, stopped = outcomes(runs), " ".join(sorted({run["stopped"] for run in runs}))
        spread = (statistics.stdev(found) if len(found) > 1 else None, *interval(found))
        relative = human_normalised(means.get(method), means.get("native"), means.get("sparse"))
        costs: dict[str, Any] = {name: statistics.fmean(run["cost"][name] for run in runs) for name in _COSTS}
        counts = len(runs), len(runs) - len(found)
        return Row(method, proposers[method], *counts, stopped, means.get(method), *spread, relative, **costs)

    return [row(method, runs) for method, runs in results.items()]


def write_csv(path: Path, table: list[Row]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([Row._fields, *(map(_no_formula, row) for row in table)])


def _no_formula(cell: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def markdown(table: list[Row], caption: str) -> str:
    head = "Method|Proposer|Repeats|Held-out mean ± SD|95% interval|Human-normalised|Tokens|USD|Training steps|Time"
    notes = [
        "The spread and the bootstrap interval are over repeats; with fewer than ten, the interval is too narrow.",
        "Costs are the mean of a repeat.",
    ]
    if all(row.human_normalised is None for row in table):
        notes.append("The human-normalised score needs the methods `native` and `sparse`, with the first ahead.")
    body = markdown_table(head.split("|"), list(map(_cells, table)))
    return f"{markdown_text(caption)}\n\n{body}\n\n{' '.join(notes)}\n"


def _cells(row: Row) -> list[str]:
    remarks = [f"{row.failed} failed"] * bool(row.failed) + [f"stopped on {row.stopped}"] * (row.stopped != "budget")
    return [
        row.method,
        row.proposer,
        f"{row.repeats} ({', '.join(remarks)})" if remarks else str(row.repeats),
        figure(row.mean) + ("" if row.sd is None else f" ± {figure(row.sd)}"),
        "-" if row.ci_low is None else f"{figure(row.ci_low)} to {figure(row.ci_high)}",
        figure(row.human_normalised),
        f"{row.tokens:,.0f}",
        f"{row.usd:.2f}",
        f"{row.training_steps:,.0f}",
        f"{row.wall_s:,.0f} s",
    ]
