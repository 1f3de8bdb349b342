"""An experiment's runs in brief, and the table that is made from them."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from farl_jax.report.figures import duration, figure, markdown_table

_MISSING = "not measured"


def summary(result: Mapping[str, Any]) -> dict[str, Any]:
    """Of a result.json."""
    champion, runtime = result["champion"], result["runtime"]

    def brief(outcome: Any) -> Any:
        return outcome and {name: outcome[name] for name in ("mean", "seeds", "episodes", "milestones")}

    return {
        "seed": result["settings"]["seed"],
        "llm": result["llm"],
        "stopped": result["stopped"],
        "champion": champion and {name: champion[name] for name in ("id", "learner", "relay", "steps")},
        "outcome": brief(result["outcome"]),
        "native_outcome": brief(result["native_outcome"]),
        "cost": {name: round(result["cost"][name]) for name in ("training_steps", "tokens", "wall_s", "compile_s")},
        "device": runtime["device"],
        "jax": runtime["versions"]["jax"],
    }


def table(results: Mapping[str, Any]) -> str:
    """With columns, a cell is over a search's repeats. Without, a line is one run, over its champion's seeds."""
    rows, columns = results["rows"], results["columns"]

    def runs(row: str, column: str = "") -> list[Any]:
        return [run for run in results["runs"] if (run["row"], run["column"]) == (row, column)]

    if columns:
        head = ["", *columns]
        lines = [[row, *(_repeats(runs(row, column)) for column in columns)] for row in rows]
    else:
        head = ["", "Held-out mean ± SD (by seed)", "Milestones", "Champion", "Training steps", "Time (compiling)"]
        lines = [[row, *cells] for row in rows for cells in list(map(_run, runs(row))) or [[_MISSING, *[""] * 4]]]
    if any(rows.values()):
        head, lines = [*head, "In the paper"], [[*line, rows[line[0]]] for line in lines]
    return markdown_table(head, lines) + "\n"


def _spread(values: Sequence[float]) -> str:
    mean = figure(statistics.fmean(values))
    return f"{mean} ± {figure(statistics.stdev(values))} ({', '.join(map(figure, values))})" if values[1:] else mean


def _repeats(runs: list[Any]) -> str:
    means = [run["outcome"]["mean"] for run in runs if run["outcome"]]
    parts = [means and _spread(means), len(means) < len(runs) and f"{len(runs) - len(means)} failed"]
    return ", ".join(str(part) for part in parts if part) or _MISSING


def _run(run: Any) -> list[str]:
    outcome, champion, cost = run["outcome"], run["champion"], run["cost"]
    spent = [f"{cost['training_steps']:,}", f"{duration(cost['wall_s'])} ({duration(cost['compile_s'])})"]
    if not outcome:
        return ["failed", "", "", *spent]
    native = f"; on native MuJoCo {_spread(run['native_outcome']['seeds'])}" if run["native_outcome"] else ""
    return [
        _spread(outcome["seeds"]) + native,
        ", ".join(f"{name} {figure(share)}" for name, share in outcome["milestones"].items()),
        f"{champion['learner'].upper()}{' with a relay' * bool(champion['relay'])}, {champion['steps']:,} steps",
        *spent,
    ]
