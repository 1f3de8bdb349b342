"""Reads a task's fields as quantities, and finds the pairs of them that it makes sense to compare.

A quantity is a field that is not categorical, a row of a field that lists several points, or a group of scalar fields
that are named as the axes of one vector, such as `goal_x` and `goal_y`.
"""

import dataclasses
import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from farl_jax.proposers.builtin.kinds import kind_of
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.interface import Field, Interface, Kind

_MAX_PAIRS = 32
_MAX_SCALARS = 3  # Of more scalars of one kind than this, such as an arm's joints, the mobile ones are not compared.
_MAX_ROWS = 6  # A field that lists more points than this stays one quantity.
_AXIS = re.compile(
    r"^(?:(?P<first>[xyz]|row|col|column)_(?P<rest>.+)|(?P<stem>.*_|[vd]|)(?P<last>[xyz]|row|col|column))$"
)


@dataclass(frozen=True, eq=False)
class Quantity:
    """A scalar or vector function of one observation.

    Attributes:
        name: The name from which the names of features are built.
        template: The source code, with `{o}` in place of the observation.
        values: Its value before and after each analysed step, of shape [2, steps, size].
        kind: What it is, such as a point or a velocity.
        coordinates: The indices of the raw observation that it reads.
        mobility: The share of the probe's steps in which it changes.
    """

    name: str
    template: str
    values: np.ndarray
    kind: Kind
    coordinates: tuple[int, ...]
    mobility: float

    @property
    def size(self) -> int:
        return self.values.shape[2]

    @property
    def is_flags(self) -> bool:
        """Whether all its values are 0 or 1."""
        return self.kind == "count" and bool(np.isin(self.values[1], (0, 1)).all())

    @functools.cached_property
    def moves(self) -> np.ndarray:
        """Whether it changes in each step, of shape [steps]."""
        return changes(self.values)


@dataclass(frozen=True, eq=False)
class Pair:
    """Two quantities of the same size whose difference means something. The first is at least as mobile."""

    first: Quantity
    second: Quantity

    @property
    def name(self) -> str:
        return f"{self.first.name}_to_{self.second.name}"

    @property
    def offset(self) -> Quantity:
        """The second quantity less the first. A difference of angles is wrapped into [-pi, pi]."""
        a, b = self.first, self.second
        template, values = f"{b.template} - {a.template}", b.values - a.values
        if a.kind == b.kind == "angle":
            template, values = f"({template} + jnp.pi) % (2 * jnp.pi) - jnp.pi", (values + np.pi) % (2 * np.pi) - np.pi
        return Quantity(self.name, template, values, a.kind, a.coordinates + b.coordinates, a.mobility)


def changes(values: np.ndarray) -> np.ndarray:
    """Tell in which steps values of shape [2, steps, size] change by more than rounding error."""
    return np.abs(values[1] - values[0]).max(axis=1) > 1e-5 * np.abs(values).max()


def quantities_of(interface: Interface, episodes: Episodes, probe_steps: int) -> list[Quantity]:
    """Return the task's quantities, with their values in `episodes`, whose first `probe_steps` are the probe's."""

    def quantity(field: Field, template: str) -> Quantity:
        values = np.stack([field.read(episodes.obs), field.read(episodes.next_obs)]).astype(np.float32)
        values = values.reshape(2, len(episodes.obs), -1)
        coordinates, mobility = tuple(np.ravel(field.index).tolist()), float(changes(values)[:probe_steps].mean())
        return Quantity(field.name, template, values, kind_of(field, values[1]), coordinates, mobility)

    fields = [field for field in interface.fields if not field.categories]
    found = list[Quantity]()
    for new in (quantity(*part) for field in fields for part in _parts(field)):
        found += [] if any(_repeats(new, earlier) for earlier in found) else [new]
    return found + list(_vectors_of_axes([q for q in found if q.size == 1]))


def _repeats(new: Quantity, earlier: Quantity) -> bool:
    """Tell whether a quantity is redundant, because another has its values in every step, before or after it."""
    return new.size == earlier.size and any(np.allclose(new.values[1], x, atol=1e-6) for x in earlier.values)


def _parts(field: Field) -> list[tuple[Field, str]]:
    """Return a field as scalars or vectors with their source code: itself, or its rows if it lists a few points."""
    code, shape = f"{{o}}.{field.name}", field.shape
    if len(shape) == 2 and shape[0] <= _MAX_ROWS and shape[1] in (2, 3):
        rows = (
            Field(f"{field.name}_{i}", row, field.doc, field.scale, kind=field.kind)
            for i, row in enumerate(field.index)
        )
        return [(row, f"{code}[{i}]") for i, row in enumerate(rows)]
    code += ".ravel()" if len(shape) > 1 else ""
    return [(field, f"{code}[0]" if shape and np.size(field.index) == 1 else code)]


def _vectors_of_axes(scalars: list[Quantity]) -> Iterator[Quantity]:
    """Yield a vector for each group of scalars whose names differ only in an axis, such as x and y."""
    groups: dict[str, dict[str, Quantity]] = {}
    for scalar in scalars:
        if match := _AXIS.match(scalar.name):
            stem = (match["rest"] or match["stem"]).strip("_")
            groups.setdefault(stem, {})[match["first"] or match["last"]] = scalar
    for stem, by_axis in groups.items():
        if len(axes := [by_axis[axis] for axis in sorted(by_axis)]) in (2, 3):
            yield dataclasses.replace(
                axes[0],
                name=f"{stem}_vector" if stem else "place",
                template=f"jnp.array([{', '.join(axis.template for axis in axes)}])",
                values=np.concatenate([axis.values for axis in axes], axis=2),
                kind="point" if axes[0].kind in ("level", "count") else axes[0].kind,
                coordinates=tuple(i for axis in axes for i in axis.coordinates),
                mobility=min(1.0, sum(axis.mobility for axis in axes)),
            )


def comparable_pairs(quantities: list[Quantity]) -> list[Pair]:
    """Return the pairs that are of one size and kind, and of which at least one changes within an episode.

    Pairs of points come first, and then those with a fixed quantity, which may be a target. A fixed `level` may be the
    target of any kind, since nothing says what it is. The axes of a vector are compared only as that vector.
    """
    in_vectors = {i for q in quantities if q.size > 1 and q.template.startswith("jnp.array") for i in q.coordinates}
    usable = [q for q in quantities if (q.size > 1 or q.coordinates[0] not in in_vectors) and not q.is_flags]
    pairs, scalars = [], Counter(q.kind for q in usable if q.size == 1)
    for a, b in itertools.combinations(sorted(usable, key=lambda q: -round(q.mobility, 1)), 2):
        alike = a.kind == b.kind or (b.kind == "level" and not b.moves.any() and a.kind != "direction")
        one_of_many = a.size == 1 and b.mobility > a.mobility / 2 and scalars[a.kind] > _MAX_SCALARS
        if a.size == b.size and alike and (a.moves.any() or b.moves.any()) and not one_of_many:
            pairs.append(Pair(a, b))
    return sorted(pairs, key=lambda pair: (pair.first.kind != "point", bool(pair.second.moves.any())))[:_MAX_PAIRS]
