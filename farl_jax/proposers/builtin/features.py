"""Builds features: scalar functions of one observation, such as a component, a speed or a distance.

Each has its source code and its values in the analysed episodes, so that it can be judged without running a program.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from farl_jax.proposers.builtin.quantities import Pair, Quantity
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.interface import Field, Interface

_COMPARED_STEPS = 2000  # About this many steps are compared to tell whether two features are the same.
_SAME = 0.999  # Two features are the same if their values and their changes both correlate at least this well.


@dataclass(frozen=True, eq=False)
class Feature:
    """A scalar function of one observation.

    Attributes:
        name: The name from which the names of signals and reward terms are built.
        template: The source code, with `{o}` in place of the observation.
        values: Its value before and after each analysed step, of shape [2, steps].
        form: `level` for a signed value, `norm` for a size, `distance` between two things, or `count`.
        sources: The quantities that it reads.
    """

    name: str
    template: str
    values: np.ndarray
    form: Literal["level", "norm", "distance", "count"]
    sources: tuple[Quantity, ...] = ()

    @property
    def after(self) -> np.ndarray:
        """Its value after each step."""
        return self.values[1]

    @property
    def is_fitted(self) -> bool:
        """Whether it is measured from a place or a route that the episodes suggested, and so may fit them by chance."""
        return self.form == "distance" and len(self.sources) == 1

    def code(self, observation: str) -> str:
        """Return the source code that computes the feature from the expression `observation`."""
        return self.template.format(o=observation)


def round_significant(value: float, digits: int = 3) -> float:
    """Round to significant digits, so that the constant written in source is exactly the one computed with."""
    return float(f"{value:.{digits}g}") + 0.0


def less(code: str, constant: float) -> str:
    """Return the source code of an expression less a constant."""
    return f"{code} {'-' if constant > 0 else '+'} {abs(constant)}" if constant else code


def components(quantity: Quantity) -> Iterator[Feature]:
    """Yield a feature for each entry of a quantity."""
    if quantity.size == 1:
        yield Feature(quantity.name, quantity.template, quantity.values[..., 0], "level", (quantity,))
        return
    for i in range(quantity.size):
        yield Feature(
            f"{quantity.name}_{i}", f"{quantity.template}[{i}]", quantity.values[..., i], "level", (quantity,)
        )


def norm(quantity: Quantity) -> Feature:
    """Return a quantity's Euclidean norm. A point's norm is its distance from the origin, which may be a goal."""
    template = f"{'jnp.linalg.norm' if quantity.size > 1 else 'jnp.abs'}({quantity.template})"
    return Feature(f"{quantity.name}_norm", template, np.linalg.norm(quantity.values, axis=2), "norm", (quantity,))


def distance(pair: Pair) -> Feature:
    size = norm(pair.offset)
    return Feature(pair.name, size.template, size.values, "distance", (pair.first, pair.second))


def distance_to_place(quantity: Quantity, place: np.ndarray, name: str) -> Feature:
    """Return a quantity's distance from a fixed value of shape [size], which the episodes suggested."""
    rounded = [round_significant(x) for x in place]
    if quantity.size == 1:
        template = f"jnp.abs({less(quantity.template, rounded[0])})"
    else:
        template = f"jnp.linalg.norm({quantity.template} - jnp.array({rounded}))"
    values = np.linalg.norm(quantity.values - np.array([[rounded]], np.float32), axis=2)
    return Feature(f"{quantity.name}_to_{name}", template, values, "distance", (quantity,))


def sine_and_cosine(angle: Quantity) -> list[Feature]:
    return [
        Feature(
            f"{name}_{part.name}", f"jnp.{name}({part.template})", getattr(np, name)(part.values), "level", (angle,)
        )
        for part in components(angle)
        for name in ("cos", "sin")
    ]


def continuous_features(quantities: Sequence[Quantity], pairs: Sequence[Pair]) -> list[Feature]:
    """Return the components, norms and distances that change within an episode, without any that repeats another."""
    found = [feature for quantity in quantities for feature in components(quantity)]
    found += [f for q in quantities if q.kind == "angle" and np.ptp(q.values) > np.pi for f in sine_and_cosine(q)]
    found += [*map(distance, pairs), *(norm(q) for q in quantities if q.kind != "direction")]
    return _distinct([f for f in found if np.abs(f.after - f.values[0]).max() > 1e-5 * np.abs(f.values).max()])


def _distinct(features: list[Feature]) -> list[Feature]:
    """Return the features without those that say the same as an earlier one."""
    if not features:
        return []
    stride = max(1, len(features[0].after) // _COMPARED_STEPS)
    before, after = np.stack([feature.values[:, ::stride] for feature in features], axis=1).astype(float)
    same = (_correlations(after) > _SAME) & (_correlations(after - before) > _SAME)
    return [feature for i, feature in enumerate(features) if not same[i, :i].any()]


def _correlations(rows: np.ndarray) -> np.ndarray:
    """Return the correlation of every row with every other, or 0 where either is constant."""
    centred = rows - rows.mean(axis=1, keepdims=True)
    unit = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-30)
    return unit @ unit.T


def category_counts(interface: Interface, episodes: Episodes) -> list[Feature]:
    """Return a feature for each category of each categorical array, which counts the cells that have it."""

    def counts(field: Field) -> Iterator[Feature]:
        codes = np.stack([field.read(episodes.obs), field.read(episodes.next_obs)]).reshape(2, len(episodes.obs), -1)
        for category, code in (field.categories or {}).items():
            template = f"jnp.sum({{o}}.{field.name} == {code})"
            yield Feature(f"{field.name}_{category}_count", template, np.sum(codes == code, axis=2), "count")

    return [feature for field in interface.fields if field.shape and field.categories for feature in counts(field)]
