"""Computes the pixel coordinates of the report's charts, which a template draws as inline SVG.

A page is written after every wave and may hold thousands of small curves, which a plotting library is too slow for.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from matplotlib.ticker import EngFormatter, MaxNLocator

Value = float | None
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 16, 10, 40  # The margins around the plot area, in pixels.


@dataclass(frozen=True)
class Series:
    """One line or set of dots, in data coordinates.

    Attributes:
        label: The series' name.
        x: The x value of each point.
        y: The y value of each point. A point is left out if this is None or not finite.
        low: The lower edge of a shaded band at each point, or empty for no band.
        high: The upper edge of the band.
        style: Whether to draw a line, a staircase or separate dots.
        notes: For each dot, its tooltip and the id of an element in the page to link to, which may be empty.
    """

    label: str
    x: Sequence[float]
    y: Sequence[Value]
    low: Sequence[Value] = ()
    high: Sequence[Value] = ()
    style: Literal["line", "steps", "dots"] = "line"
    notes: Sequence[tuple[str, str]] = ()

    @property
    def known(self) -> list[int]:
        """The indices of the points that have a finite `y`."""
        return [i for i, y in enumerate(self.y) if y is not None and math.isfinite(y)]


class Shape(NamedTuple):
    """A series in pixel coordinates.

    Attributes:
        label: The series' name.
        line: The SVG `points` of its line, or an empty string.
        band: The SVG `points` of its shaded band, or an empty string.
        dots: The (x, y, tooltip, link) of each dot.
    """

    label: str
    line: str
    band: str
    dots: list[tuple[str, ...]]


class Chart(NamedTuple):
    """Everything that the template needs to draw a chart. Positions are in pixels.

    Attributes:
        size: The width and height.
        frame: The left, right, top and bottom of the plot area.
        labels: The labels of the x and y axes.
        x_ticks: The position and text of each tick on the x axis.
        y_ticks: The same for the y axis.
        categories: Whether the x axis shows named categories rather than numbers.
        shapes: The series to draw.
    """

    size: tuple[int, int]
    frame: tuple[int, int, int, int]
    labels: tuple[str, str]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    categories: bool
    shapes: list[Shape]


def mean_and_range(label: str, x: Sequence[float], runs: Sequence[Sequence[Value]], style: Any = "line") -> Series:
    """Return the mean of several curves as a series, with a band from their minimum to their maximum.

    Each of `runs` has a value or None for each `x`, and may end early. A single curve gets no band.
    """
    columns = [[y for run in runs for y in run[i : i + 1] if y is not None and math.isfinite(y)] for i in range(len(x))]
    mean, low, high = (
        [reduce(column) if column else None for column in columns] for reduce in (lambda v: sum(v) / len(v), min, max)
    )
    return Series(label, x, mean, low, high, style) if len(runs) > 1 else Series(label, x, mean, style=style)


def chart(
    series: Sequence[Series],
    x_label: str,
    y_label: str = "",
    size: tuple[int, int] = (520, 280),
    names: Sequence[str] = (),
    shares: bool = False,
    scatter: bool = False,
) -> Chart | None:
    """Lay out a chart, or return None if there is no point to draw.

    Args:
        series: What to draw.
        x_label: The label of the x axis.
        y_label: The label of the y axis.
        size: The width and height in pixels.
        names: If given, the x axis shows these categories, at x = 0, 1, 2 and so on.
        shares: Whether the y values are fractions, to be shown on an axis from 0 to 100%.
        scatter: Whether the x values are any real numbers, and not counts from 0.
    """
    xs, ys = _extent(series)
    if not xs:
        return None
    frame = left, right, top, bottom = _LEFT, size[0] - _RIGHT, _TOP, size[1] - _BOTTOM
    x_range = (-0.5, len(names) - 0.5) if names else _widened(min(xs), max(xs)) if scatter else (0.0, max(xs) or 1.0)
    y_range = _widened(*((0, 1) if shares else (min(ys), max(ys))))
    to_x, to_y = _scale(x_range, left, right), _scale(y_range, bottom, top)
    x_ticks: list[Any] = list(enumerate(names)) or _ticks(x_range, size[0] // 60, integers=not scatter)
    y_ticks = [(y / 4, f"{25 * y}%") for y in range(5)] if shares else _ticks(y_range, size[1] // 35)
    x_ticks, y_ticks = [(to_x(x), text) for x, text in x_ticks], [(to_y(y), text) for y, text in y_ticks]
    return Chart(
        size, frame, (x_label, y_label), x_ticks, y_ticks, bool(names), [_shape(curve, to_x, to_y) for curve in series]
    )


def sparklines(series: Sequence[Series], size: tuple[int, int]) -> list[Shape]:
    """Lay out each series as a small curve without axes. All share one scale, so that they can be compared."""
    xs, ys = _extent(series)
    to_x = _scale((0, max(xs, default=0) or 1), 2, size[0] - 2)
    to_y = _scale(_widened(min(ys, default=0), max(ys, default=0)), size[1], 0)
    return [_shape(curve, to_x, to_y) for curve in series]


def _extent(series: Sequence[Series]) -> tuple[list[float], list[Any]]:
    """Return all the x values and all the y values that will be drawn, including the edges of bands."""
    xs = [curve.x[i] for curve in series for i in curve.known]
    return xs, [
        column[i] for curve in series for i in curve.known for column in (curve.y, curve.low, curve.high) if column
    ]


def _widened(low: float, high: float) -> tuple[float, float]:
    """Return the range with a 5% margin on each side. A range that is nearly a point still gets some width."""
    margin = 0.05 * (high - low if high - low > 1e-3 * abs(high) else abs(high) or 1)
    return low - margin, high + margin


def _scale(span: tuple[float, float], first: int, last: int) -> Callable[[Any], float]:
    """Return the linear map from the data range `span` to the pixels from `first` to `last`."""
    return lambda value: round(first + (value - span[0]) / (span[1] - span[0]) * (last - first), 1)


def _ticks(span: tuple[float, float], count: int, integers: bool = False) -> list[Any]:
    """Return (value, text) for round values within `span`, which divide it into at most `count` intervals."""
    values = MaxNLocator(count, steps=[1, 2, 5, 10], integer=integers).tick_values(*span)
    values = [0.0 if abs(value) < 1e-9 * (span[1] - span[0]) else value for value in values]
    with_si_prefix = EngFormatter(sep="")
    return [(x, with_si_prefix(x) if abs(x) >= 1000 else f"{x:.4g}") for x in values if span[0] <= x <= span[1]]


def _shape(series: Series, to_x: Callable[[Any], float], to_y: Callable[[Any], float]) -> Shape:
    """Convert a series to pixels. A series with a single point is drawn as a dot."""

    def points(column: Sequence[Value]) -> list[str]:
        xy = [(to_x(series.x[i]), to_y(column[i])) for i in series.known if column]
        if series.style == "steps":
            xy = [point for i, (x, y) in enumerate(xy) for point in ((x, xy[max(0, i - 1)][1]), (x, y))]
        return [f"{x:g},{y:g}" for x, y in xy]

    if series.style == "dots" or len(series.known) == 1:
        notes = series.notes or [(series.label, "")] * len(series.x)
        dots = [(f"{to_x(series.x[i]):g}", f"{to_y(series.y[i]):g}", *notes[i]) for i in series.known]
        return Shape(series.label, "", "", dots)  # type: ignore[arg-type]
    return Shape(series.label, " ".join(points(series.y)), " ".join(points(series.high) + points(series.low)[::-1]), [])
