"""Builds the template variables for the report of a comparison and of a SEES run. `pages` renders them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from farl_jax.report.best_so_far import best_so_far, values_at
from farl_jax.report.charts import Series, chart, mean_and_range
from farl_jax.report.comparison import Results, rows
from farl_jax.report.formatting import format_number
from farl_jax.report.search_view import SMALL


def comparison_view(about: Mapping[str, Any], results: Mapping[str, Results]) -> dict[str, Any]:
    """Return the variables for comparison.html.jinja.

    `about` is the contents of compare.json, and `results` has each method's result.json for each repeat.
    """
    curves = {method: list(filter(None, map(best_so_far, runs))) for method, runs in results.items()}
    grid = np.linspace(
        0, max((curve[-1][0] for method_curves in curves.values() for curve in method_curves), default=1), 200
    )
    lines = [
        mean_and_range(method, grid.tolist(), [values_at(curve, grid).tolist() for curve in method_curves], "steps")
        for method, method_curves in curves.items()
    ]
    dots = []
    for i, (method, runs) in enumerate(results.items()):
        means = [run["outcome"] and run["outcome"]["mean"] for run in runs]
        notes = [
            (f"{name}: {format_number(mean)}", "") for name, mean in zip(about["runs"][method], means, strict=True)
        ]
        # Spread the repeats' dots sideways around the method's position, so that equal outcomes stay visible.
        x = [i + 0.5 * ((j + 0.5) / len(runs) - 0.5) for j in range(len(runs))]
        dots.append(Series(method, x, means, style="dots", notes=notes))
    wide_size = (1080, 300)
    return {
        "about": about,
        "table": rows(results, about["proposers"]),
        "best_so_far": chart(lines, "training steps", about["outcome"], wide_size),
        "held_out": chart(dots, "", about["outcome"], wide_size, list(results)),
    }


def evolution_view(rounds: list[Any]) -> dict[str, Any]:
    """Return the variables for evolution.html.jinja, given the record of each round of a SEES run."""

    def validation(lane: Mapping[str, Any]) -> Series:
        points = lane["validation"]
        return Series(lane["adapter"], [point["steps"] for point in points], [point["success"] for point in points])

    success = [Series(kind, range(len(rounds)), [row[kind] for row in rounds]) for kind in ("seen", "unseen")]
    return {
        "rounds": rounds,
        "success": chart(success, "round", "held-out success", shares=True),
        "validation": [
            chart(list(map(validation, row["practice"])), "steps", size=SMALL, shares=True) for row in rounds
        ],
    }
