"""Computes and plots the best selection score so far against the training steps spent.

The HTML reports use the curves, and `compare` saves the plot.
"""

import itertools
import statistics
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import EngFormatter

from farl_jax.report.comparison import Results, outcomes
from farl_jax.runs.entries import FINAL

_GRID_POINTS = 500


def best_so_far(result: Mapping[str, Any]) -> list[tuple[int, float]]:
    """Return a point (training steps so far, best score so far) for each wave and final training in a result.json.

    A row's `seeds` are its scores by seed. Their mean is the design's score here, with no extreme seeds left out as
    they are in ranking. Its `reused_steps` were trained on a lower rung, and are not counted twice. The best is NaN
    until some design has trained without meeting a non-finite value.
    """
    spent, best, curve = 0, np.nan, []
    for _, wave in itertools.groupby(result["designs"], lambda row: (row["wave"], row.get("purpose") == FINAL)):
        for row in wave:
            spent += row["steps"] * len(row["seeds"]) - row.get("reused_steps", 0)
            if row["status"] == "ok":
                best = float(np.fmax(best, statistics.fmean(row["seeds"])))
        curve.append((spent, best))
    return curve


def plot(path: Path, results: Mapping[str, Results], title: str, outcome: str) -> None:
    """Save an image with each method's best-so-far curve, and beside it the held-out outcome of each search.

    The best of many noisy scores is biased upwards, which is why the held-out outcomes are shown too. `outcome` is the
    label of the y axis.
    """
    from matplotlib.figure import Figure  # It is slow to import, and only a comparison needs it.

    figure = Figure(figsize=(11, 5), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=(2, 1))
    curves = {method: list(filter(None, map(best_so_far, runs))) for method, runs in results.items()}
    end = max((curve[-1][0] for method_curves in curves.values() for curve in method_curves), default=1)
    grid = np.linspace(0, 1.05 * end, _GRID_POINTS)
    for i, (method, method_curves) in enumerate(curves.items()):
        colour, held_out = f"C{i}", outcomes(results[method])
        if method_curves:
            heights = np.array([values_at(curve, grid) for curve in method_curves])
            # Dashes of different lengths keep equal curves from hiding one another.
            left.plot(grid, heights.mean(axis=0), color=colour, label=method, dashes=(3 + i, 1 + i % 3))
            left.fill_between(grid, heights.min(axis=0), heights.max(axis=0), color=colour, alpha=0.1, linewidth=0)
        if held_out:
            right.plot([i] * len(held_out), held_out, "o", color=colour, alpha=0.6)
            right.plot(i, statistics.fmean(held_out), "_", color=colour, markersize=20, markeredgewidth=2)
    left.set(xlabel="training steps", title="Best selection score so far: mean and range of repeats")
    left.set_xlim(0, grid[-1])
    left.set_ylabel(textwrap.fill(outcome, 50), parse_math=False)
    left.xaxis.set_major_formatter(EngFormatter())
    right.set(title="Held-out outcome of each repeat", xlim=(-0.6, len(curves) - 0.4))
    right.set_xticks(range(len(curves)), list(curves), rotation=45, ha="right")
    if any(curves.values()):
        figure.legend(loc="outside right center")
    figure.suptitle(textwrap.fill(title, 110), parse_math=False)
    figure.savefig(path, dpi=110)


def values_at(curve: list[tuple[int, float]], grid: np.ndarray) -> np.ndarray:
    """Return a best-so-far curve's value at each step count in `grid`, or NaN before the curve's first point."""
    steps, best = zip(*curve, strict=True)
    return np.array([np.nan, *best])[np.searchsorted(steps, grid, side="right")]
