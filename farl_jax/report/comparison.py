"""Summarises each method of a comparison over its repeats, as a Markdown and a CSV table. `compare` calls it."""

import csv
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from farl_jax.report.formatting import format_number, markdown_table, markdown_text

Results = Sequence[Mapping[str, Any]]  # The result.json of each repeat of one method.
_COSTS = ("tokens", "usd", "training_steps", "env_steps", "wall_s")


class Row(NamedTuple):
    """One method's summary over its repeats. The fields from `tokens` on are its mean costs per repeat.

    Attributes:
        method: The method's name.
        proposer: The name of its proposer.
        repeats: The number of searches.
        failed: The number of repeats in which no design trained. They count in the costs, but have no outcome.
        stopped: The distinct reasons for which the repeats stopped, separated by spaces.
        mean: The mean of the repeats' held-out outcomes.
        sd: Their sample standard deviation, or None with fewer than two outcomes.
        ci_low: The lower end of the mean's 95% bootstrap interval, or None with fewer than two outcomes.
        ci_high: The upper end of that interval.
        human_normalised: The mean on a scale where the method `sparse` is 0 and the method `native` is 1.
    """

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
    """Return the mean held-out outcome of each repeat that has a champion."""
    return [result["outcome"]["mean"] for result in results if result["outcome"]]


def interval(values: list[float]) -> tuple[float | None, float | None]:
    """Return the 95% percentile bootstrap interval of the mean, or (None, None) for fewer than two values."""
    if len(values) < 2:
        return None, None
    import scipy.stats  # It is slow to import, and only a comparison needs it.

    bootstrap = scipy.stats.bootstrap([values], np.mean, method="percentile", rng=np.random.default_rng(0))
    return float(bootstrap.confidence_interval.low), float(bootstrap.confidence_interval.high)


def human_normalised(score: float | None, human: float | None, sparse: float | None) -> float | None:
    """Return (score - sparse) / (human - sparse), or None if a value is missing.

    It is also None if the human reward does not beat the sparse one, since the ratio would then mislead.
    """
    if score is None or human is None or sparse is None or human <= sparse:
        return None
    return (score - sparse) / (human - sparse)


def rows(results: Mapping[str, Results], proposers: Mapping[str, str]) -> list[Row]:
    """Return a row for each method. Both arguments are keyed by the method's name."""
    means = {method: statistics.fmean(held_out) for method, runs in results.items() if (held_out := outcomes(runs))}

    def row(method: str, runs: Results) -> Row:
        held_out, stopped = outcomes(runs), " ".join(sorted({run["stopped"] for run in runs}))
        spread = (statistics.stdev(held_out) if len(held_out) > 1 else None, *interval(held_out))
        normalised = human_normalised(means.get(method), means.get("native"), means.get("sparse"))
        costs: dict[str, Any] = {name: statistics.fmean(run["cost"][name] for run in runs) for name in _COSTS}
        counts = len(runs), len(runs) - len(held_out)
        return Row(method, proposers[method], *counts, stopped, means.get(method), *spread, normalised, **costs)

    return [row(method, runs) for method, runs in results.items()]


def write_csv(path: Path, table: list[Row]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([Row._fields, *(map(_no_formula, row) for row in table)])


def _no_formula(cell: Any) -> Any:
    """Put a quote before text that begins like a formula, so that a spreadsheet does not run it."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def markdown(table: list[Row], caption: str) -> str:
    """Return the table as Markdown, with the caption above it and notes on how to read it below."""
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
        format_number(row.mean) + ("" if row.sd is None else f" ± {format_number(row.sd)}"),
        "-" if row.ci_low is None else f"{format_number(row.ci_low)} to {format_number(row.ci_high)}",
        format_number(row.human_normalised),
        f"{row.tokens:,.0f}",
        f"{row.usd:.2f}",
        f"{row.training_steps:,.0f}",
        f"{row.wall_s:,.0f} s",
    ]
