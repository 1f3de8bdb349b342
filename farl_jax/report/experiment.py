"""Condenses an experiment's runs, and formats them as a Markdown table. `studies.experiment` calls it."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from farl_jax.report.aggregates import aggregate_table
from farl_jax.report.comparison import human_normalised
from farl_jax.report.formatting import format_duration, format_number, markdown_table

_MISSING = "not measured"
_CONTROLS = ("native", "sparse")  # The rows whose human-normalised scores are 1 and 0.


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
    return first_trained > first_ranking and result["method"] not in ("halving", "independent", "first_guess")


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
    """Return each row's human-normalised score in each column, and its mean over the columns that every row has.

    A cell has the mean and the SD over seeds. The last column's SD is over the seeds that all of its columns have.
    """
    rows, columns = results["rows"], results["columns"]
    scores = {(row, column): _normalised_scores(results, row, column) for row in rows for column in columns}
    complete = [column for column in columns if all(scores[row, column] for row in rows)]

    def line(row: str) -> list[str]:
        cells = [scores[row, column] for column in complete]
        seeds = [seed for seed in cells[0] if all(seed in cell for cell in cells)] if cells else []
        means = [statistics.fmean(cell[seed] for cell in cells) for seed in seeds]
        overall = _mean_and_sd([statistics.fmean(cell.values()) for cell in cells], means)
        by_column = (list(scores[row, column].values()) for column in columns)
        return [row, *(_mean_and_sd(values, values) for values in by_column), overall]

    return markdown_table(["Human-normalised", *columns, f"Mean of {len(complete)}"], list(map(line, rows))) + "\n"


def _normalised_scores(results: Mapping[str, Any], row: str, column: str) -> dict[int, float]:
    """Return a cell's human-normalised score for each seed, against the means of the `native` and `sparse` rows."""

    def outcomes(row: str) -> dict[int, float]:
        return {run["seed"]: run["outcome"]["mean"] for run in _runs(results, row, column) if run["outcome"]}

    controls = [statistics.fmean(by_seed.values()) if by_seed else None for by_seed in map(outcomes, _CONTROLS)]
    scores = {seed: human_normalised(outcome, *controls) for seed, outcome in outcomes(row).items()}
    return {seed: score for seed, score in scores.items() if score is not None}


def _mean_and_sd(values: Sequence[float], by_seed: Sequence[float]) -> str:
    """Format the mean of `values`, or a dash if there are none, and then the SD of `by_seed` if it has several."""
    mean = format_number(round(statistics.fmean(values), 2) + 0.0 if values else None)  # Adding 0.0 turns -0 into 0.
    return f"{mean} ± {format_number(round(statistics.stdev(by_seed), 2))}" if by_seed[1:] else mean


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
