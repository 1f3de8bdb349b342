"""Describes a task's observation fields, its actions and its access setting as plain data.

The program checker and stored policies use this description, and so do not need the task's own code.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.errors import UserError, unknown
from farl_jax.flattening import Part

# Whether programs can read the native reward, `terminated` and `info`.
Access = Literal["withheld", "available"]
# What a field's values are. A `direction` is a unit vector, and a `level` is any other number.
Kind = Literal["point", "velocity", "angular_velocity", "angle", "direction", "count", "category", "level"]


@dataclass(frozen=True, eq=False)
class Field:
    """A named part of the raw observation, whose value is `vector[index] * scale`.

    Attributes:
        name: The name under which programs read the field, as `obs.NAME`.
        index: The field's positions in the observation: an int, a range or an integer array of any shape.
        doc: What the field means, in words. The proposer reads it.
        scale: The factor by which the raw values are multiplied.
        categories: The integer code of each category, by name. If it is given, values are rounded to int32 codes.
        reward_only: Whether only rewards and the evaluator can read the field, and a policy cannot. Such fields must
            come last in the observation.
        kind: What the values are: `point`, `velocity`, `angular_velocity`, `angle`, `direction`, `count`, `category` or
            `level`. The built-in proposer compares only fields of one kind. Without it, the proposer infers the kind.
    """

    name: str
    index: Any
    doc: str
    scale: float = 1.0
    categories: dict[str, int] | None = None
    reward_only: bool = False
    kind: Kind | None = None

    def __post_init__(self) -> None:
        if self.kind is not None and self.kind not in get_args(Kind):
            raise UserError(f"the field {self.name!r} has an {unknown('kind', self.kind, get_args(Kind))}")
        object.__setattr__(self, "index", np.asarray(self.index).tolist())

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the field's value in one observation, which is the shape of `index`."""
        return np.shape(self.index)

    def read(self, vector: Any) -> Any:
        """Return the field's values, of shape [..., *shape], from a NumPy or JAX `vector` of shape [..., size]."""
        values = vector[..., np.asarray(self.index)] * self.scale
        return values.round().astype(np.int32) if self.categories else values


@dataclass(frozen=True, eq=False, kw_only=True)
class PartField(Field):
    """A field that holds one part of an environment's own observation, such as one entry of a dict.

    Attributes:
        part: Where the part lies in that observation, and how it is flattened.
        integer: Whether the values are read as int32, even if the field has no categories.
    """

    part: Part
    integer: bool = False

    def read(self, vector: Any) -> Any:
        """Return the field's values, of shape [..., *shape], from a NumPy or JAX `vector` of shape [..., size]."""
        values = super().read(vector)
        return values.round().astype(np.int32) if self.integer else values


@dataclass(frozen=True)
class Discrete:
    """A discrete action space. An action is an int32 scalar, the index of one of the names.

    Attributes:
        names: The name of each action.
    """

    names: tuple[str, ...]

    @property
    def size(self) -> int:
        """The number of actions."""
        return len(self.names)

    def zero(self) -> np.ndarray:
        """Return action 0, which serves as an example of an action's shape and dtype."""
        return np.zeros((), np.int32)

    def sample(self, key: jax.Array, shape: tuple[int, ...] = ()) -> jax.Array:
        """Draw actions uniformly at random.

        Args:
            key: A random key.
            shape: The shape of the batch of actions.

        Returns:
            Action indices of that shape.
        """
        return jax.random.randint(key, shape, 0, self.size)

    def from_policy(self, action: jax.Array) -> jax.Array:
        """Return a policy's `action` unchanged, because a discrete action needs no rescaling."""
        return action

    def to_policy(self, action: Any) -> Any:
        """Undo `from_policy`."""
        return action


@dataclass(frozen=True)
class DiscreteGrid(Discrete):
    """Discrete actions that stand for an environment's own, which are arrays of integers or do not start at 0.

    There is one action for each combination of the entries' values, and the last entry changes fastest.

    Attributes:
        ranges: The lowest value and the number of values of each entry.
        shape: The shape of the environment's action.
        dtype: The name of its dtype.
    """

    ranges: tuple[tuple[int, int], ...]
    shape: tuple[int, ...]
    dtype: str

    @functools.cached_property
    def values(self) -> np.ndarray:
        """The environment's own action for each index, of shape [size, *shape]."""
        lows, counts = zip(*self.ranges, strict=True)
        combinations = np.stack(np.unravel_index(np.arange(self.size), counts), axis=1) + np.array([lows])
        return combinations.reshape(self.size, *self.shape).astype(self.dtype)

    def index_of(self, action: Any) -> int:
        """Return the index of one of the environment's own actions."""
        lows, counts = zip(*self.ranges, strict=True)
        return int(np.ravel_multi_index(tuple(np.ravel(action).astype(int) - lows), counts))


@dataclass(frozen=True)
class Box:
    """A continuous action space. An action is a vector, usually with one entry per actuator.

    Policies act in [-1, 1], and that range is mapped linearly onto the bounds.

    Attributes:
        names: The name of each entry.
        low: The lower bound, as one number for all entries or as one per entry. It must be finite.
        high: The upper bound, in the same form.
    """

    names: tuple[str, ...]
    low: float | tuple[float, ...] = -1.0
    high: float | tuple[float, ...] = 1.0

    @property
    def size(self) -> int:
        """The number of entries in an action."""
        return len(self.names)

    def zero(self) -> np.ndarray:
        """Return float32 zeros of shape [size], which serve as an example of an action's shape and dtype."""
        return np.zeros(self.size, np.float32)

    def sample(self, key: jax.Array, shape: tuple[int, ...] = ()) -> jax.Array:
        """Draw actions uniformly from a policy's range of [-1, 1]. `from_policy` maps them onto the bounds.

        Args:
            key: A random key.
            shape: The shape of the batch of actions.

        Returns:
            Actions of shape [*shape, size].
        """
        return jax.random.uniform(key, (*shape, self.size), minval=-1.0, maxval=1.0)

    def from_policy(self, action: jax.Array) -> jax.Array:
        """Map a policy's `action` of shape [..., size] from [-1, 1] onto the bounds, and clip it to them."""
        low, high = np.asarray(self.low, np.float32), np.asarray(self.high, np.float32)
        return jnp.clip(action * (high - low) / 2 + (high + low) / 2, low, high)

    def to_policy(self, action: Any) -> Any:
        """Undo `from_policy`, for a NumPy or JAX `action` of shape [..., size]."""
        low, high = (np.broadcast_to(np.asarray(bound, np.float32), action.shape) for bound in (self.low, self.high))
        return (action - (high + low) / 2) / np.where(high > low, (high - low) / 2, 1)


Actions = Discrete | Box


@dataclass(frozen=True, eq=False)
class Interface:
    """Everything about a task that is needed to trace a program or to run a policy. It holds no code or task name.

    Attributes:
        size: The length of the raw observation.
        fields: The named parts of the raw observation.
        actions: The action space.
        access: Whether programs can read the native reward, `terminated` and `info`.
        info: The shape and dtype of each entry of `step.info`.
    """

    size: int
    fields: tuple[Field, ...]
    actions: Actions
    access: Access
    info: dict[str, tuple[tuple[int, ...], str]] = field(default_factory=dict)

    @property
    def visible(self) -> int:
        """The number of values that a policy may read, which are those before the first reward-only field."""
        return min((int(np.min(field.index)) for field in self.fields if field.reward_only), default=self.size)

    def parts(self, size: int) -> tuple[Part, ...]:
        """Return how an environment's own observation becomes the first `size` values of the raw one.

        The result is empty unless the fields say where all of those values come from.
        """
        by_start = {int(np.min(f.index)): f.part for f in self.fields if isinstance(f, PartField)}
        parts = tuple(part for start, part in sorted(by_start.items()) if start < size)
        return parts if sum(part.width for part in parts) == size else ()

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Interface":
        """Rebuild an interface that was stored as the JSON of `dataclasses.asdict`."""
        space = {k: _with_tuples(v) for k, v in data["actions"].items()}
        return cls(
            size=data["size"],
            fields=tuple(map(_field_from_json, data["fields"])),
            actions=(Box if "low" in space else DiscreteGrid if "ranges" in space else Discrete)(**space),
            access=data["access"],
            info={name: (tuple(shape), dtype) for name, (shape, dtype) in data["info"].items()},
        )


def _field_from_json(data: Mapping[str, Any]) -> Field:
    return PartField(**{**data, "part": Part(*_with_tuples(data["part"]))}) if "part" in data else Field(**data)


def _with_tuples(value: Any) -> Any:
    """Turn the lists in a value from JSON back into tuples, at every depth."""
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
