"""Defines the metrics that an evaluator measures beside its outcome, and the limits that a policy must keep them in."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp

from farl_jax.errors import UserError, unknown

MetricTotal = Literal["mean", "sum", "max", "min", "last"]
Limits = Sequence[float | None]  # The least and the greatest permitted value. Either may be None.


@dataclass(frozen=True)
class Metric:
    """A measure of an episode beside its outcome, such as power or falls, with optional limits.

    A policy's value is the mean over its episodes, and the limits apply to that mean.

    Attributes:
        meaning: What is measured, in words and with its unit. The proposer reads it.
        value: A pure JAX function `value(step)` that returns a scalar. `step` is what an `Evaluator`'s functions get.
        total: How an episode's values are combined: `mean`, `sum`, `max`, `min` or `last`. `mean` is over the steps
            that count.
        at_least: The least permitted value, or None.
        at_most: The greatest permitted value, or None.
        when: An optional function `when(step)` that tells which steps count. An episode with none has no value, unless
            the `total` is `sum`.
    """

    meaning: str
    value: Callable[[Any], Any]
    total: MetricTotal = "mean"
    _: KW_ONLY
    at_least: float | None = None
    at_most: float | None = None
    when: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.meaning, str) and callable(self.value) and (self.when is None or callable(self.when))):
            raise UserError('a metric has the form Metric("its meaning in words", lambda step: ..., at_most=...)')
        if self.total not in get_args(MetricTotal):
            raise UserError(f"the metric {self.meaning!r} has an {unknown('total', self.total, get_args(MetricTotal))}")
        given: list[Any] = [limit for limit in (self.at_least, self.at_most) if limit is not None]
        if not all(isinstance(limit, numbers.Real) and math.isfinite(limit) for limit in given) or given != sorted(
            given
        ):
            raise UserError(f"the limits of the metric {self.meaning!r} must be finite and in order, not {given}")

    @property
    def limits(self) -> tuple[float | None, ...]:
        """The pair (`at_least`, `at_most`)."""
        return tuple(None if limit is None else float(limit) for limit in (self.at_least, self.at_most))


def limits_of(metrics: Mapping[str, Metric]) -> dict[str, list[float | None]]:
    """Return the limits of each metric that has any."""
    return {name: list(metric.limits) for name, metric in metrics.items() if metric.limits != (None, None)}


def relative_excess(value: float, limits: Limits) -> float:
    """Return how far a value lies beyond its nearer limit, as a share of that limit. It is negative within them."""
    bounds = [(limit, sign) for limit, sign in zip(limits, (-1, 1), strict=True) if limit is not None]
    return max((sign * (value - limit) / (abs(limit) or 1) for limit, sign in bounds), default=-math.inf)


def violation(values: Mapping[str, float | None], limits: Mapping[str, Limits]) -> float:
    """Return how badly metrics break their limits, which is 0 only if all hold.

    Each limit adds log(1 + e), where e is its `relative_excess`. So one gross breach, such as always falling, outweighs
    several mild ones, but does not hide them. A metric without a value adds 1.
    """
    shares = (
        1 if (value := values[name]) is None else math.log1p(max(0, relative_excess(value, limits[name])))
        for name in limits
    )
    return float(sum(shares))


def limits_text(limits: Limits) -> str:
    """Return limits in words, such as "at most 0.5", or an empty string if there are none."""
    pairs = zip(("at least", "at most"), limits, strict=True)
    return " and ".join(f"{words} {limit:g}" for words, limit in pairs if limit is not None)


def measure(metrics: Mapping[str, Metric], step: Any) -> jax.Array:
    """Return each metric's value on one step and whether the step counts, of shape [metrics, 2]."""

    def scalar(name: str, value: Any) -> jax.Array:
        if not isinstance(value, numbers.Real) and getattr(value, "shape", None) != ():
            found = f"shape {value.shape}" if hasattr(value, "shape") else type(value).__name__
            raise UserError(f"the metric {name!r} must give one number for a step, not {found}")
        return jnp.asarray(value, jnp.float32)

    pairs = [[scalar(name, m.value(step)), scalar(name, m.when(step) if m.when else 1)] for name, m in metrics.items()]
    return jnp.array(pairs)


def accumulate(metrics: Mapping[str, Metric], totals: jax.Array, measured: jax.Array) -> jax.Array:
    """Add a step's `measure` to an episode's totals. Those hold each metric's total and its number of counted steps."""
    rows = []
    for metric, (total, count), (value, counts) in zip(metrics.values(), totals, measured, strict=True):
        combined = {
            "mean": total + (value - total) / (count + 1),
            "sum": total + value,
            "max": jnp.maximum(total, value),
            "min": jnp.minimum(total, value),
            "last": value,
        }[metric.total]
        rows.append([jnp.where(counts == 0, total, jnp.where(count == 0, value, combined)), count + (counts != 0)])
    return jnp.array(rows)


def episode_values(metrics: Mapping[str, Metric], totals: Any) -> Any:
    """Turn totals [..., metrics, 2] into values [..., metrics], with NaN where there is none. None stays None."""
    if totals is None:
        return None
    is_sum = jnp.broadcast_to(jnp.array([metric.total == "sum" for metric in metrics.values()]), totals.shape[:-1])
    return jnp.where(is_sum | (totals[..., 1] > 0), totals[..., 0], jnp.nan)
