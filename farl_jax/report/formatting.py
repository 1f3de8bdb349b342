"""Formats numbers, durations and Markdown tables for the reports and the terminal."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from farl_jax.tasks.metrics import limits_text, violation


class MetricRow(NamedTuple):
    """A metric's name and mean, its limits in words or an empty string, and whether it breaks them."""

    name: str
    value: float | None
    limits: str
    broken: bool


def format_number(value: float | None) -> str:
    """Format a number with three significant digits, or as a whole number from 1,000 up. None becomes a dash."""
    return "-" if value is None else f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"


def format_duration(seconds: float) -> str:
    """Format a time as minutes and seconds, as in `2m05s`."""
    return f"{int(seconds // 60)}m{int(seconds % 60):02d}s"


def metric_rows(outcome: Mapping[str, Any]) -> list[MetricRow]:
    """Return a row for each metric in the `outcome` section of a result."""
    values = outcome.get("metrics", {})
    limits = {name: (pair["at_least"], pair["at_most"]) for name, pair in outcome.get("limits", {}).items()}
    return [
        MetricRow(name, value, limits_text(limits[name]), violation(values, {name: limits[name]}) > 0)
        if name in limits
        else MetricRow(name, value, "", False)
        for name, value in values.items()
    ]


def broken_limits(outcome: Mapping[str, Any]) -> list[str]:
    """Return the names of the metrics that break their limits in the `outcome` section of a result."""
    return [row.name for row in metric_rows(outcome) if row.broken]


def metric_lines(outcome: Mapping[str, Any]) -> list[str]:
    """Return an indented line of text for each metric in the `outcome` section of a result."""
    return [
        f"  {row.name}: {format_number(row.value)}"
        + (f" ({'BREAKS' if row.broken else 'within'} its limit of {row.limits})" if row.limits else "")
        for row in metric_rows(outcome)
    ]


def markdown_table(head: list[str], lines: list[list[str]]) -> str:
    """Return a Markdown table with the header `head` and a row for each of `lines`. Cells are escaped."""
    rows = [head, ["---"] * len(head), *lines]
    return "\n".join(f"| {' | '.join(map(markdown_text, cells))} |" for cells in rows)


def markdown_text(text: str) -> str:
    """Put text on one line, and escape the characters that Markdown would read as markup."""
    return "".join(f"\\{c}" if c in "\\|<[*`" else c for c in " ".join(text.split()))
