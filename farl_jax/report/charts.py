"""The geometry of the report's charts, which a template draws as inline SVG.

A page is written after every wave and may hold thousands of small curves, which a plotting library is too slow for.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from matplotlib.ticker import EngFormatter, MaxNLocator

Value = float | None
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 16, 10, 40  # margins


@dataclass(frozen=True)
class Series:
    """Points whose `y` is None or not finite are left out. A dot has a note, and perhaps a link within the page."""

    label: str
    x: Sequence[float]
    y: Sequence[Value]
    low: Sequence[Value] = ()
    high: Sequence[Value] = ()
    style: Literal["line", "steps", "dots"] = "line"
    notes: Sequence[tuple[str, str]] = ()

    @property
    def known(self) -> list[int]:
        return [i for i, y in enumerate(self.y) if y is not None and math.isfinite(y)]


class Shape(NamedTuple):
    """A series in pixels: SVG points for its `line` and `band`, and `dots` as (x, y, note, link)."""

    label: str
    line: str
    band: str
    dots: list[tuple[str, ...]]


class Chart(NamedTuple):
    """`frame` is the plot's left, right, top and bottom, and a tick is a position and a label."""

    size: tuple[int, int]
    frame: tuple[int, int, int, int]
    labels: tuple[str, str]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    categories: bool
    shapes: list[Shape]


def banded(label: str, x: Sequence[float], runs: Sequence[Sequence[Value]], style: Any = "line") -> Series:
    """The mean and range of `runs`, each with a value or None for every `x` up to its end."""
    columns = [[y for run in runs for y in run[i : i + 1] if y is not None and math.isfinite(y)] for i in range(len(x))]
    mean, low, high = ([f(own) if own else None for own in columns] for f in (lambda v: sum(v) / len(v), min, max))
    return Series(label, x, mean, low, high, style) if len(runs) > 1 else Series(label, x, mean, style=style)


def chart(
    series: Sequence[Series],
    x_label: str,
    y_label: str = "",
    size: tuple[int, int] = (520, 280),
    names: Sequence[str] = (),
    shares: bool = False,
) -> Chart | None:
    """None if there is nothing to draw. `names` make x categories, from 0, and `shares` makes y run from 0 to 100%."""
    xs, ys = _extent(series)
    if not xs:
        return None
    frame = left, right, top, bottom = _LEFT, size[0] - _RIGHT, _TOP, size[1] - _BOTTOM
    x_range = (-0.5, len(names) - 0.5) if names else (0.0, max(xs) or 1.0)
    y_range = _widened(*((0, 1) if shares else (min(ys), max(ys))))
    across, up = _scale(x_range, left, right), _scale(y_range, bottom, top)
    x_ticks: list[Any] = list(enumerate(names)) or _ticks(x_range, size[0] // 60, whole=True)
    y_ticks = [(y / 4, f"{25 * y}%") for y in range(5)] if shares else _ticks(y_range, size[1] // 35)
    x_ticks, y_ticks = [(across(x), text) for x, text in x_ticks], [(up(y), text) for y, text in y_ticks]
    return Chart(
        size, frame, (x_label, y_label), x_ticks, y_ticks, bool(names), [_shape(one, across, up) for one in series]
    )


def sparklines(series: Sequence[Series], size: tuple[int, int]) -> list[Shape]:
    """Each on the scale of all."""
    xs, ys = _extent(series)
    across = _scale((0, max(xs, default=0) or 1), 2, size[0] - 2)
    up = _scale(_widened(min(ys, default=0), max(ys, default=0)), size[1], 0)
    return [_shape(one, across, up) for one in series]


def _extent(series: Sequence[Series]) -> tuple[list[float], list[Any]]:
    xs = [one.x[i] for one in series for i in one.known]
    return xs, [column[i] for one in series for i in one.known for column in (one.y, one.low, one.high) if column]


def _widened(low: float, high: float) -> tuple[float, float]:
    margin = 0.05 * (high - low if high - low > 1e-3 * abs(high) else abs(high) or 1)
    return low - margin, high + margin


def _scale(span: tuple[float, float], first: int, last: int) -> Callable[[Any], float]:
    return lambda value: round(first + (value - span[0]) / (span[1] - span[0]) * (last - first), 1)


def _ticks(span: tuple[float, float], count: int, whole: bool = False) -> list[Any]:
    values = MaxNLocator(count, steps=[1, 2, 5, 10], integer=whole).tick_values(*span)
    values = [0.0 if abs(value) < 1e-9 * (span[1] - span[0]) else value for value in values]
    large = EngFormatter(sep="")
    return [(x, large(x) if abs(x) >= 1000 else f"{x:.4g}") for x in values if span[0] <= x <= span[1]]


def _shape(series: Series, across: Callable[[Any], float], up: Callable[[Any], float]) -> Shape:
    def points(column: Sequence[Value]) -> list[str]:
        xy = [(across(series.x[i]), up(column[i])) for i in series.known if column]
        if series.style == "steps":
            xy = [point for i, (x, y) in enumerate(xy) for point in ((x, xy[max(0, i - 1)][1]), (x, y))]
        return [f"{x:g},{y:g}" for x, y in xy]

    if series.style == "dots" or len(series.known) == 1:
        notes = series.notes or [(series.label, "")] * len(series.x)
        dots = [(f"{across(series.x[i]):g}", f"{up(series.y[i]):g}", *notes[i]) for i in series.known]
        return Shape(series.label, "", "", dots)  # type: ignore[arg-type]
    return Shape(series.label, " ".join(points(series.y)), " ".join(points(series.high) + points(series.low)[::-1]), [])
