"""Typed combinators over a task's fields. Each gives source code, and its values on recorded steps."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.interface import Discrete, Field, Interface

BEFORE, AFTER = "step.obs", "step.next_obs"
_MAX_PAIRS = 48
_MAX_CELLS = 400  # single cells of categorical arrays, which are the least general events
_TAILS = (0.002, 0.02, 0.1)


@dataclass(frozen=True)
class Feature:
    """A function of one observation. `template` is its source, with `{o}` for the observation."""

    name: str
    template: str
    read: Callable[[np.ndarray], np.ndarray]
    kind: str

    def code(self, observation: str) -> str:
        return self.template.format(o=observation)


@dataclass(frozen=True, eq=False)
class Signal:
    """A scalar function of a step: a float, or a bool for an event."""

    name: str
    code: str
    values: np.ndarray


def number(value: float) -> float:
    """Three significant digits: what source shows is exactly what is computed."""
    return float(f"{value:.3g}") + 0.0


def components(field: Field) -> Iterator[Feature]:
    for index in np.ndindex(field.shape):
        single = Field(field.name, np.asarray(field.index)[index], "", field.scale, field.categories)
        subscript = f"[{', '.join(map(str, index))}]" if index else ""
        yield Feature("_".join([field.name, *map(str, index)]), f"{{o}}.{field.name}{subscript}", single.read, "level")


def norm(field: Field) -> Feature:
    def read(vectors: np.ndarray) -> np.ndarray:
        return np.linalg.norm(field.read(vectors).reshape(len(vectors), -1), axis=1)

    return Feature(f"{field.name}_norm", f"jnp.linalg.norm({{o}}.{field.name})", read, "norm")


def distance(a: Field, b: Field) -> Feature:
    def read(vectors: np.ndarray) -> np.ndarray:
        return np.linalg.norm(a.read(vectors) - b.read(vectors), axis=1)

    return Feature(f"{a.name}_to_{b.name}", f"jnp.linalg.norm({{o}}.{a.name} - {{o}}.{b.name})", read, "distance")


def difference(a: Feature, b: Feature) -> Feature:
    return Feature(f"{a.name}_less_{b.name}", f"{a.template} - {b.template}", lambda v: a.read(v) - b.read(v), "level")


def count(field: Field, category: str, code: int) -> Feature:
    def read(vectors: np.ndarray) -> np.ndarray:
        return (field.read(vectors) == code).reshape(len(vectors), -1).sum(axis=1)

    return Feature(f"{field.name}_{category}_count", f"jnp.sum({{o}}.{field.name} == {code})", read, "count")


def continuous_features(interface: Interface) -> list[Feature]:
    fields = [field for field in interface.fields if not field.categories]
    points = [field for field in fields if field.shape in ((2,), (3,))]
    pairs = [(a, b) for a, b in itertools.combinations(points, 2) if a.shape == b.shape]
    return [
        *(feature for field in fields for feature in components(field)),
        *(norm(field) for field in fields if field.shape),
        *(distance(a, b) for a, b in pairs[:_MAX_PAIRS]),
    ]


def category_counts(interface: Interface) -> list[Feature]:
    arrays = [field for field in interface.fields if field.shape]
    return [count(field, *category) for field in arrays for category in (field.categories or {}).items()]


def level(feature: Feature, episodes: Episodes) -> Signal:
    return Signal(feature.name, feature.code(AFTER), feature.read(episodes.next_obs))


def progress(feature: Feature, episodes: Episodes) -> Signal:
    values = feature.read(episodes.next_obs) - feature.read(episodes.obs)
    return Signal(f"{feature.name}_change", f"{feature.code(AFTER)} - {feature.code(BEFORE)}", values)


def deviation(feature: Feature, centre: float, episodes: Episodes) -> Signal:
    code, centre = feature.code(AFTER), number(centre)
    shifted = f"({code} {'-' if centre > 0 else '+'} {abs(centre)})" if centre else code
    return Signal(f"{feature.name}_deviation", f"{shifted} ** 2", (feature.read(episodes.next_obs) - centre) ** 2)


def closeness(feature: Feature, probe: Episodes, episodes: Episodes) -> Signal:
    """1 at a distance of 0, and 1/2 at one that a twentieth of the probe's steps come within."""
    values = feature.read(episodes.next_obs)
    scale = number(float(np.quantile(feature.read(probe.next_obs), 0.05))) or 1.0
    code = f"1 / (1 + ({feature.code(AFTER)} / {scale}) ** 2)"
    return Signal(f"{feature.name}_closeness", code, 1 / (1 + (values / scale) ** 2))


def threshold(feature: Feature, above: bool, limit: float, episodes: Episodes) -> Signal:
    values, limit = feature.read(episodes.next_obs), number(limit)
    code = f"{feature.code(AFTER)} {'>' if above else '<'} {limit}"
    return Signal(f"{feature.name}_{'high' if above else 'low'}", code, values > limit if above else values < limit)


def gate(a: Signal, b: Signal) -> Signal:
    first = a.code if a.code.startswith("(") else f"({a.code})"
    return Signal(f"{a.name}_and_{b.name}"[:60], f"{first} & ({b.code})", a.values & b.values)


def effort(episodes: Episodes) -> Signal:
    return Signal("effort", "jnp.sum(step.action**2)", np.sum(episodes.action**2, axis=1))


def events(interface: Interface, episodes: Episodes) -> list[Signal]:
    """Every distinct elementary event that is sometimes true and sometimes false, the most general first."""
    distinct: dict[bytes, Signal] = {}
    for event in _all_events(interface, episodes):
        if event.values.any() and not event.values.all():
            distinct.setdefault(np.packbits(event.values).tobytes(), event)
    return list(distinct.values())


def _all_events(interface: Interface, episodes: Episodes) -> Iterator[Signal]:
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
            yield threshold(feature, above, _gap_beside(values, 1 - tail if above else tail, above), episodes)
    cells = (_equalities(field, AFTER, episodes.next_obs, "") for field in categorical if field.shape)
    yield from itertools.islice(itertools.chain.from_iterable(cells), _MAX_CELLS)


def _equalities(field: Field, observation: str, vectors: np.ndarray, prefix: str) -> Iterator[Signal]:
    for cell in components(field):
        codes = cell.read(vectors)
        for category, code in (field.categories or {}).items():
            if 0 < np.count_nonzero(equal := codes == code) < len(codes):
                yield Signal(f"{prefix}{cell.name}_{category}", f"{cell.code(observation)} == {code}", equal)


def _gap_beside(values: np.ndarray, quantile: float, above: bool) -> float:
    """A limit just inside the quantile, so that a quantity with few distinct values can still pass it."""
    edge = np.quantile(values, quantile, method="nearest")
    inner = values[values < edge] if above else values[values > edge]
    return float((edge + (inner.max() if above else inner.min())) / 2) if inner.size else float(edge)
