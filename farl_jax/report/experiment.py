"""Condenses an experiment's runs, and formats them as a Markdown table. `studies.experiment` calls it."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from farl_jax.report.aggregates import aggregate_table
from farl_jax.report.comparison import human_normalised
from farl_jax.report.formatting import format_duration, format_number, markdown_table

_MISSING = "not measured"


def summary(result: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parts of a run's result.json that an experiment keeps in its results.json."""
    champion, runtime = result["champion"], result["runtime"]

    def brief(outcome: Any) -> Any:
        return outcome and {name: outcome[name] for name in ("mean", "seeds", "episodes", "milestones")}

    return {
        "seed": result["settings"]["seed"],
        "llm": result["llm"],
        "stopped": result["stopped"],
        "champion": champion
        and {name: champion[name] for name in ("id", "learner", "relay", "steps")}
        | {"after_feedback": _after_feedback(result)},
        "outcome": brief(result["outcome"]),
        "native_outcome": brief(result["native_outcome"]),
        "cost": {name: round(result["cost"][name]) for name in ("training_steps", "tokens", "wall_s", "compile_s")},
        "device": runtime["device"],
        "jax": runtime["versions"]["jax"],
    }


def _after_feedback(result: Mapping[str, Any]) -> bool:
    """Tell whether the champion was written after a wave had ranked designs, by a method that looks at results."""
    rows, settings = result["designs"], result["settings"]
    first_ranking = int(settings.get("budget", {}).get("rungs", [{}])[0].get("validity", False))
    first_trained = min(row["wave"] for row in rows if row["id"] == result["champion"]["id"])
    return first_trained > first_ranking and result["method"] not in ("halving", "independent")


def table(results: Mapping[str, Any]) -> str:
    """Return the Markdown table for the contents of an experiment's results.json.

    If the experiment has columns, each cell summarises the repeats of one search. Otherwise each line is one run,
    summarised over its champion's seeds. `results["rows"]` maps each row's name to the paper's figure for it, if any.
    An experiment on a suite gets a further table, which compares the rows over all of its tasks, and so does one that
    asks for human-normalised scores.
    """
    rows, columns = results["rows"], results["columns"]

    if columns:
        head = ["", *columns]
        lines = [[row, *(_repeats_cell(_runs(results, row, column)) for column in columns)] for row in rows]
    else:
        head = ["", "Held-out mean ± SD (by seed)", "Milestones", "Champion", "Training steps", "Time (compiling)"]
        by_row = {row: list(map(_run_cells, _runs(results, row))) for row in rows}
        lines = [[row, *cells] for row in rows for cells in by_row[row] or [[_MISSING, *[""] * 4]]]
    if any(rows.values()):
        head, lines = [*head, "In the paper"], [[*line, rows[line[0]]] for line in lines]
    tables = [markdown_table(head, lines) + "\n"]
    tables += [aggregate_table(results)] if results.get("scales") else []
    tables += [_normalised_table(results)] if results.get("human_normalised") else []
    return "\n".join(tables)


def _runs(results: Mapping[str, Any], row: str, column: str = "") -> list[Any]:
    return [run for run in results["runs"] if (run["row"], run["column"]) == (row, column)]


def _normalised_table(results: Mapping[str, Any]) -> str:
    """Return each row's human-normalised score in each column, and its mean over the columns that every row has."""

    def mean(row: str, column: str) -> float | None:
        means = [run["outcome"]["mean"] for run in _runs(results, row, column) if run["outcome"]]
        return statistics.fmean(means) if means else None

    rows, columns = results["rows"], results["columns"]
    scores = {
        c: [human_normalised(mean(row, c), mean("native", c), mean("sparse", c)) for row in rows] for c in columns
    }
    complete = [[x for x in column if x is not None] for column in scores.values() if None not in column]
    means = [statistics.fmean(column[i] for column in complete) if complete else None for i in range(len(rows))]
    lines = [[row, *map(format_number, cells)] for row, *cells in zip(rows, *scores.values(), means, strict=True)]
    return markdown_table(["Human-normalised", *columns, f"Mean of {len(complete)}"], lines) + "\n"


def _mean_and_spread(values: Sequence[float]) -> str:
    """Format values as `mean ± SD (each value)`, or a single value as itself."""
    mean = format_number(statistics.fmean(values))
    return (
        f"{mean} ± {format_number(statistics.stdev(values))} ({', '.join(map(format_number, values))})"
        if values[1:]
        else mean
    )


def _repeats_cell(runs: list[Any]) -> str:
    """Return the cell for a search's repeats: their held-out outcomes, and how many failed."""
    means = [run["outcome"]["mean"] for run in runs if run["outcome"]]
    parts = [means and _mean_and_spread(means), len(means) < len(runs) and f"{len(runs) - len(means)} failed"]
    return ", ".join(str(part) for part in parts if part) or _MISSING


def _run_cells(run: Any) -> list[str]:
    """Return the cells for one run: its outcome, milestones, champion, training steps and time."""
    outcome, champion, cost = run["outcome"], run["champion"], run["cost"]
    cost_cells = [
        f"{cost['training_steps']:,}",
        f"{format_duration(cost['wall_s'])} ({format_duration(cost['compile_s'])})",
    ]
    if not outcome:
        return ["failed", "", "", *cost_cells]
    native = f"; on native MuJoCo {_mean_and_spread(run['native_outcome']['seeds'])}" if run["native_outcome"] else ""
    return [
        _mean_and_spread(outcome["seeds"]) + native,
        ", ".join(f"{name} {format_number(share)}" for name, share in outcome["milestones"].items()),
        f"{champion['learner'].upper()}{' with a relay' * bool(champion['relay'])}, {champion['steps']:,} steps",
        *cost_cells,
    ]
