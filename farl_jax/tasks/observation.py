"""Lets programs and evaluators read observations and `info` by name. An unknown name's error lists the valid ones."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from farl_jax.errors import unknown
from farl_jax.tasks.interface import Field


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Observation:
    """A raw observation whose fields are attributes, as in `obs.height`.

    It can be indexed and iterated like its vector, but is not itself an array.

    Attributes:
        vector: The raw values, of shape [size] for one observation.
    """

    vector: jax.Array
    _fields: tuple[Field, ...] = field(metadata={"static": True}, repr=False)

    def __getitem__(self, index: Any) -> jax.Array:
        return self.vector[np.asarray(index) if isinstance(index, list) else index]

    def __len__(self) -> int:
        return len(self.vector)

    def __iter__(self) -> Iterator[jax.Array]:
        return iter(self.vector)

    def __getattr__(self, name: str) -> jax.Array:
        if name.startswith("_"):
            raise AttributeError(name)
        for candidate in self._fields:
            if candidate.name == name:
                if candidate.reward_only and np.max(candidate.index) >= self.vector.shape[-1]:
                    raise AttributeError(f"the field {name!r} is for rewards only; a policy may not observe it")
                return candidate.read(self.vector)
        if hasattr(np.ndarray, name):
            raise AttributeError(f"an observation is not an array; write .vector.{name}")
        raise AttributeError(unknown("field", name, ["vector", *(f.name for f in self._fields)]))


@jax.tree_util.register_pytree_node_class
class CheckedDict(dict[str, Any]):
    """A dict whose error for a missing key lists the keys that it has. It is a pytree, like a plain dict."""

    def __missing__(self, key: str) -> Any:
        raise LookupError(unknown("key", key, self))

    def tree_flatten(self) -> tuple[list[Any], tuple[str, ...]]:
        return [self[key] for key in sorted(self)], tuple(sorted(self))

    @classmethod
    def tree_unflatten(cls, keys: tuple[str, ...], values: list[Any]) -> "CheckedDict":
        return cls(zip(keys, values, strict=True))
