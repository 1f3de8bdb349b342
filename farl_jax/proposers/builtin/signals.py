"""Builds the expressions over a task's observation fields from which the built-in proposer writes programs.

A `Feature` is a function of one observation, and a `Signal` is a function of one step. Each has both its source code
and a NumPy counterpart, so that it can be ranked on recorded episodes without running a program.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.interface import Discrete, Field, Interface

# The expressions with which a reward program reads the observation before and after a step.
BEFORE, AFTER = "step.obs", "step.next_obs"
# The maximum number of pairs of points whose distance becomes a feature.
_MAX_PAIRS = 48
# The maximum number of events that test a single cell of a categorical array. They are the least general events.
_MAX_CELLS = 400
# Thresholds on a continuous feature are placed so that about these shares of the steps pass them.
_TAILS = (0.002, 0.02, 0.1)


@dataclass(frozen=True)
class Feature:
    """A scalar function of one observation.

    Attributes:
        name: The name from which the names of signals and reward terms are built.
        template: The source code, with `{o}` in place of the observation.
        read: The same function in NumPy, from raw observations [steps, coordinates] to values [steps].
        kind: `level` for a field's component or a difference of two, or else `norm`, `distance` or `count`.
    """

    name: str
    template: str
    read: Callable[[np.ndarray], np.ndarray]
    kind: str

    def code(self, observation: str) -> str:
        """Return the source code that computes the feature from the expression `observation`."""
        return self.template.format(o=observation)


@dataclass(frozen=True, eq=False)
class Signal:
    """A scalar function of one step. A boolean signal is called an event.

    Attributes:
        name: The name that a reward term made from it gets.
        code: The source code, as an expression over `step`.
        values: Its value at each step of the analysed episodes, of shape [steps].
    """

    name: str
    code: str
    values: np.ndarray


def round_significant(value: float) -> float:
    """Round to three significant digits, so that the constant written in source is exactly the one computed with."""
    return float(f"{value:.3g}") + 0.0


def components(field: Field) -> Iterator[Feature]:
    """Yield a feature for each scalar entry of a field."""
    for index in np.ndindex(field.shape):
        single = Field(field.name, np.asarray(field.index)[index], "", field.scale, field.categories)
        subscript = f"[{', '.join(map(str, index))}]" if index else ""
        yield Feature("_".join([field.name, *map(str, index)]), f"{{o}}.{field.name}{subscript}", single.read, "level")


def norm(field: Field) -> Feature:
    """Return the feature that is a field's Euclidean norm."""

    def read(vectors: np.ndarray) -> np.ndarray:
        return np.linalg.norm(field.read(vectors).reshape(len(vectors), -1), axis=1)

    return Feature(f"{field.name}_norm", f"jnp.linalg.norm({{o}}.{field.name})", read, "norm")


def distance(a: Field, b: Field) -> Feature:
    """Return the feature that is the Euclidean distance between two vector fields."""

    def read(vectors: np.ndarray) -> np.ndarray:
        return np.linalg.norm(a.read(vectors) - b.read(vectors), axis=1)

    return Feature(f"{a.name}_to_{b.name}", f"jnp.linalg.norm({{o}}.{a.name} - {{o}}.{b.name})", read, "distance")


def difference(a: Feature, b: Feature) -> Feature:
    return Feature(f"{a.name}_less_{b.name}", f"{a.template} - {b.template}", lambda v: a.read(v) - b.read(v), "level")


def count(field: Field, category: str, code: int) -> Feature:
    """Return the feature that counts the cells of a categorical field which equal `code`."""

    def read(vectors: np.ndarray) -> np.ndarray:
        return (field.read(vectors) == code).reshape(len(vectors), -1).sum(axis=1)

    return Feature(f"{field.name}_{category}_count", f"jnp.sum({{o}}.{field.name} == {code})", read, "count")


def continuous_features(interface: Interface) -> list[Feature]:
    """Return the components and norms of the continuous fields, and the distances between 2D or 3D ones."""
    fields = [field for field in interface.fields if not field.categories]
    points = [field for field in fields if field.shape in ((2,), (3,))]
    pairs = [(a, b) for a, b in itertools.combinations(points, 2) if a.shape == b.shape]
    return [
        *(feature for field in fields for feature in components(field)),
        *(norm(field) for field in fields if field.shape),
        *(distance(a, b) for a, b in pairs[:_MAX_PAIRS]),
    ]


def category_counts(interface: Interface) -> list[Feature]:
    """Return a count feature for each category of each categorical array."""
    arrays = [field for field in interface.fields if field.shape]
    return [count(field, *category) for field in arrays for category in (field.categories or {}).items()]


def level(feature: Feature, episodes: Episodes) -> Signal:
    """Return the signal that is a feature's value after the step."""
    return Signal(feature.name, feature.code(AFTER), feature.read(episodes.next_obs))


def progress(feature: Feature, episodes: Episodes) -> Signal:
    """Return the signal that is a feature's change during the step."""
    values = feature.read(episodes.next_obs) - feature.read(episodes.obs)
    return Signal(f"{feature.name}_change", f"{feature.code(AFTER)} - {feature.code(BEFORE)}", values)


def deviation(feature: Feature, centre: float, episodes: Episodes) -> Signal:
    """Return the signal that is a feature's squared deviation from `centre` after the step."""
    code, centre = feature.code(AFTER), round_significant(centre)
    shifted = f"({code} {'-' if centre > 0 else '+'} {abs(centre)})" if centre else code
    return Signal(f"{feature.name}_deviation", f"{shifted} ** 2", (feature.read(episodes.next_obs) - centre) ** 2)


def closeness(feature: Feature, probe: Episodes, episodes: Episodes) -> Signal:
    """Return the signal `1 / (1 + (distance / scale) ** 2)` for a distance feature.

    It is 1 at a distance of 0, and 1/2 at `scale`, which is the 5th percentile of the distance in the probe.
    """
    values = feature.read(episodes.next_obs)
    scale = round_significant(float(np.quantile(feature.read(probe.next_obs), 0.05))) or 1.0
    code = f"1 / (1 + ({feature.code(AFTER)} / {scale}) ** 2)"
    return Signal(f"{feature.name}_closeness", code, 1 / (1 + (values / scale) ** 2))


def threshold(feature: Feature, above: bool, limit: float, episodes: Episodes) -> Signal:
    """Return the event that a feature is above `limit` after the step, or below it if `above` is false."""
    values, limit = feature.read(episodes.next_obs), round_significant(limit)
    code = f"{feature.code(AFTER)} {'>' if above else '<'} {limit}"
    return Signal(f"{feature.name}_{'high' if above else 'low'}", code, values > limit if above else values < limit)


def conjunction(a: Signal, b: Signal) -> Signal:
    """Return the event that both events happen in the same step."""
    first = a.code if a.code.startswith("(") else f"({a.code})"
    return Signal(f"{a.name}_and_{b.name}"[:60], f"{first} & ({b.code})", a.values & b.values)


def effort(episodes: Episodes) -> Signal:
    """Return the signal that is the squared norm of a continuous action."""
    return Signal("effort", "jnp.sum(step.action**2)", np.sum(episodes.action**2, axis=1))


def events(interface: Interface, episodes: Episodes) -> list[Signal]:
    """Return the elementary events that are true at some steps and false at others, the most general first.

    Of several events that are true at exactly the same steps, only the first is kept.
    """
    distinct: dict[bytes, Signal] = {}
    for event in _all_events(interface, episodes):
        if event.values.any() and not event.values.all():
            distinct.setdefault(np.packbits(event.values).tobytes(), event)
    return list(distinct.values())


def _all_events(interface: Interface, episodes: Episodes) -> Iterator[Signal]:
    """Yield events on categorical scalars, actions, category counts, thresholds and single cells, in that order."""
    categorical = [field for field in interface.fields if field.categories]
    for field in categorical:
        if not field.shape:
            yield from _equalities(field, AFTER, episodes.next_obs, "")
            yield from _equalities(field, BEFORE, episodes.obs, "was_")
    if isinstance(interface.actions, Discrete):
        for code, name in enumerate(interface.actions.names):
            yield Signal(name, f"step.action == {code}", episodes.action == code)
    for feature in category_counts(interface):
        before, after = feature.read(episodes.obs), feature.read(episodes.next_obs)
        yield Signal(f"any_{feature.name.removesuffix('_count')}", f"{feature.code(AFTER)} > 0", after > 0)
        yield Signal(f"{feature.name}_rises", f"{feature.code(AFTER)} > {feature.code(BEFORE)}", after > before)
        yield Signal(f"{feature.name}_falls", f"{feature.code(AFTER)} < {feature.code(BEFORE)}", after < before)
    for feature in continuous_features(interface):
        values = feature.read(episodes.next_obs)
        for tail, above in itertools.product(_TAILS, (True, False)):
            yield threshold(feature, above, _limit_near(values, 1 - tail if above else tail, above), episodes)
    cells = (_equalities(field, AFTER, episodes.next_obs, "") for field in categorical if field.shape)
    yield from itertools.islice(itertools.chain.from_iterable(cells), _MAX_CELLS)


def _equalities(field: Field, observation: str, vectors: np.ndarray, prefix: str) -> Iterator[Signal]:
    """Yield the event "this cell has this category" for each cell and category where it is not constant."""
    for cell in components(field):
        codes = cell.read(vectors)
        for category, code in (field.categories or {}).items():
            if 0 < np.count_nonzero(equal := codes == code) < len(codes):
                yield Signal(f"{prefix}{cell.name}_{category}", f"{cell.code(observation)} == {code}", equal)


def _limit_near(values: np.ndarray, quantile: float, above: bool) -> float:
    """Return a threshold halfway between the quantile and the next value towards the middle of the distribution.

    The quantile's own value then passes the threshold, which matters for a quantity with few distinct values.
    """
    edge = np.quantile(values, quantile, method="nearest")
    inner = values[values < edge] if above else values[values > edge]
    return float((edge + (inner.max() if above else inner.min())) / 2) if inner.size else float(edge)
