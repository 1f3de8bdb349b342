"""Prints the scores of `eval` as a table, with a row for each set of physical values."""

from typing import Any

from rich.table import Table

from farl_jax.console.printing import console, plain, say
from farl_jax.report.formatting import broken_limits, format_number, metric_lines


def print_table(result: dict[str, Any]) -> None:
    """Print the contents of an eval.json."""
    say(
        f"outcome: {_with_error(result['outcome'])} (mean ± standard error of {result['outcome']['episodes']} episodes)"
    )
    for line in metric_lines(result["outcome"]):
        say(line)
    if not result["grid"]:
        return
    has_limits = bool(result["outcome"]["limits"])
    table = Table(box=None)
    for heading in [*result["grid"][0]["values"], "outcome", *["limits broken"] * has_limits]:
        table.add_column(plain(heading))
    for row in result["grid"]:
        outcome = row["outcome"]
        broken = ", ".join(f"{name} {format_number(outcome['metrics'][name])}" for name in broken_limits(outcome))
        cells = [*map(str, row["values"].values()), _with_error(outcome), *[broken or "none"] * has_limits]
        table.add_row(*map(plain, cells))
    console().print(table)


def _with_error(outcome: dict[str, Any]) -> str:
    error = outcome["standard_error"]
    return format_number(outcome["mean"]) + (f" ± {error:.2g}" if error is not None else "")
