"""The public face of a task, as plain data: its fields, its actions and what programs may read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

Access = Literal["withheld", "available"]


@dataclass(frozen=True, eq=False)
class Field:
    """A named part of the raw observation: `vector[index] * scale`.

    `index` is an int, a range or an integer array of any shape. With `categories` the values are
    int32 codes, and the mapping names them. Rewards and the evaluator read a `reward_only` field, and a
    policy never does; such fields come last in the vector.
    """

    name: str
    index: Any
    doc: str
    scale: float = 1.0
    categories: dict[str, int] | None = None
    reward_only: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "index", np.asarray(self.index).tolist())

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.index)

    def read(self, vector: Any) -> Any:
        """The field's values, from NumPy or JAX vectors with any leading axes."""
        values = vector[..., np.asarray(self.index)] * self.scale
        return values.round().astype(np.int32) if self.categories else values


@dataclass(frozen=True)
class Discrete:
    """One of the named actions, as an int32 scalar."""

    names: tuple[str, ...]

    @property
    def size(self) -> int:
        return len(self.names)

    def zero(self) -> np.ndarray:
        return np.zeros((), np.int32)

    def sample(self, key: jax.Array, shape: tuple[int, ...] = ()) -> jax.Array:
        return jax.random.randint(key, shape, 0, self.size)

    def from_policy(self, action: jax.Array) -> jax.Array:
        return action


@dataclass(frozen=True)
class Box:
    """A vector with one named entry an actuator. Policies act in [-1, 1], which maps onto the bounds."""

    names: tuple[str, ...]
    low: float | tuple[float, ...] = -1.0
    high: float | tuple[float, ...] = 1.0

    @property
    def size(self) -> int:
        return len(self.names)

    def zero(self) -> np.ndarray:
        return np.zeros(self.size, np.float32)

    def sample(self, key: jax.Array, shape: tuple[int, ...] = ()) -> jax.Array:
        return jax.random.uniform(key, (*shape, self.size), minval=-1.0, maxval=1.0)

    def from_policy(self, action: jax.Array) -> jax.Array:
        low, high = np.asarray(self.low, np.float32), np.asarray(self.high, np.float32)
        return jnp.clip(action * (high - low) / 2 + (high + low) / 2, low, high)


Actions = Discrete | Box


@dataclass(frozen=True, eq=False)
class Interface:
    """All that is needed to trace a program or to run a policy. It holds no code and no task name.

    `info` gives the shape and dtype of each entry of `step.info`.
    """

    size: int
    fields: tuple[Field, ...]
    actions: Actions
    access: Access
    info: dict[str, tuple[tuple[int, ...], str]] = field(default_factory=dict)

    @property
    def visible(self) -> int:
        """How many of the raw observation's values, from its start, a policy may read."""
        return min((int(np.min(field.index)) for field in self.fields if field.reward_only), default=self.size)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Interface":
        """The inverse of `dataclasses.asdict` followed by JSON."""
        space = {k: tuple(v) if isinstance(v, list) else v for k, v in data["actions"].items()}
        return cls(
            size=data["size"],
            fields=tuple(Field(**f) for f in data["fields"]),
            actions=Box(**space) if "low" in space else Discrete(**space),
            access=data["access"],
            info={name: (tuple(shape), dtype) for name, (shape, dtype) in data["info"].items()},
        )
