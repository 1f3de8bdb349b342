"""Draws the trade-off between the outcome and each of the evaluator's metrics, over the designs of a run."""

from collections.abc import Sequence

from farl_jax.report.charts import Chart, Series, chart
from farl_jax.report.formatting import format_number
from farl_jax.runs.entries import Entry

_MAX_DOTS = 3000  # The charts share this many dots, which go to the highest-ranked designs.


def trade_offs(designs: Sequence[Entry], size: tuple[int, int]) -> dict[str, Chart | None]:
    """Return a chart for each metric, with a dot for each design and a vertical line at each limit.

    Args:
        designs: One entry for each design, best first.
        size: The width and height of a chart, in pixels.
    """
    if not (designs and (names := list(designs[0].metrics))):
        return {}
    shown, limits = designs[: _MAX_DOTS // len(names)], designs[0].selection_scores[0].limits
    scores, metrics = [entry.score for entry in shown], [entry.metrics for entry in shown]
    margin = 0.05 * (max(scores) - min(scores) or abs(scores[0]) or 1)
    heights = [min(scores) - margin, max(scores) + margin]  # The ends of a limit's line.

    def dots(name: str, label: str, feasible: bool) -> Series:
        points = [
            (value, entry)
            for entry, values in zip(shown, metrics, strict=True)
            if (value := values.get(name)) is not None and feasible != bool(entry.violation)
        ]
        notes = [(f"{e.design.id}: {format_number(x)}", f"design-{e.design.id}") for x, e in points]
        return Series(label, [x for x, _ in points], [e.score for _, e in points], style="dots", notes=notes)

    def trade_off(name: str) -> Chart | None:
        series = [dots(name, "within all limits", True), dots(name, "breaks a limit", False)][: 1 + bool(limits)]
        for label, limit in zip(("lower limit", "upper limit"), limits.get(name, (None, None)), strict=True):
            series += [] if limit is None else [Series(label, [limit, limit], heights)]
        return chart(series, name, "outcome", size, scatter=True)

    return {name: trade_off(name) for name in names}
