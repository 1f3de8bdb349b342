"""The registry, which says which adapter each atomic task uses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from farl_jax.runs.arrays import load_arrays
from farl_jax.skills.policy import Adapter


def best_checkpoint(current: float, checkpoints: Sequence[float]) -> int | None:
    """Return the index of the first checkpoint with the best validation score, or None if none beats `current`."""
    best = int(np.argmax(checkpoints))
    return best if checkpoints[best] > current else None


@dataclass(frozen=True)
class Registry:
    """The adapters in use, by owner. An owner is a family, or a single atomic task with `adapters=task`.

    Attributes:
        owners: The owner of each atomic task.
        base: The pretrained adapter, which an owner uses until it has a registered one.
        registered: The practised adapters that improved on validation, by owner.
    """

    owners: Sequence[str]
    base: Adapter
    registered: Mapping[str, Adapter]

    @classmethod
    def read(cls, folder: Path, owners: Sequence[str], base: Adapter, files: Mapping[str, str]) -> "Registry":
        """Load a registry from a run's folder. `files` has the path of each owner's adapter within it."""
        return cls(owners, base, {owner: load_arrays(folder / name) for owner, name in files.items()})

    def adapter(self, owner: str) -> Adapter:
        """Return the owner's registered adapter, or else the base adapter."""
        return self.registered.get(owner, self.base)

    def with_adapters(self, adapters: Mapping[str, Adapter]) -> "Registry":
        """Return a copy in which `adapters` are registered, replacing any earlier ones of their owners."""
        return Registry(self.owners, self.base, {**self.registered, **adapters})

    def stacked(self) -> tuple[list[Adapter], np.ndarray]:
        """Return one adapter for each owner and each atomic task's index among them, as `Executor.run` takes them."""
        names = list(dict.fromkeys(self.owners))
        return list(map(self.adapter, names)), np.array(list(map(names.index, self.owners)), np.int32)
