"""The registry, which says which adapter each atomic task uses, and `load_skills`, which loads a run's policy."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from farl_jax.errors import UserError, unknown
from farl_jax.learners.distributions import greedy_action
from farl_jax.precision import in_32_bits
from farl_jax.runs.arrays import load_arrays
from farl_jax.runs.ledger import read_ledger
from farl_jax.skills.policy import Adapter
from farl_jax.skills.storage import BACKBONE_FILE, load_backbone
from farl_jax.tasks.interface import Discrete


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


@in_32_bits
def load_skills(run_dir: str | os.PathLike[str]) -> Callable[[str, Any], tuple[Any, float]]:
    """Load the deterministic policy of an `evolve` run, as it was after the last finished round.

    Args:
        run_dir: The run's folder.

    Returns:
        A function `policy(instruction, obs)` that returns `(action, done)`. It takes an atomic task's instruction and
        one raw observation of shape [features]. The action is an int for a discrete benchmark, and otherwise a vector
        within the benchmark's bounds. `done` is the termination head's probability that the stage is complete. SEES
        ends a stage once that has been at least 0.95 for three observations in a row.
    """
    folder = Path(run_dir).expanduser()
    with read_ledger(folder) as ledger:
        rounds, owners = ledger.metadata("rounds"), ledger.metadata("owners")
    if not rounds:
        raise UserError(f"{folder} holds no finished round of `evolve`")
    (frozen, base, *_), interface, instructions = load_backbone(folder / BACKBONE_FILE)
    registry, frozen = Registry.read(folder, owners, base, rounds[-1]["registry"]), jax.device_put(frozen)

    @jax.jit
    def decide(adapter: Adapter, obs: jax.Array, atomic: jax.Array) -> tuple[jax.Array, jax.Array]:
        out = frozen(adapter, obs[None], atomic[None])
        return interface.actions.from_policy(greedy_action(out.action, interface.actions)[0]), jax.nn.sigmoid(
            out.done[0]
        )

    @in_32_bits
    def policy(instruction: str, obs: Any) -> tuple[Any, float]:
        if instruction not in instructions:
            raise UserError(unknown("atomic task", instruction, instructions))
        if np.shape(obs) != (interface.size,):
            raise UserError(f"the policy takes one observation of {interface.size} values, not shape {np.shape(obs)}")
        atomic = instructions.index(instruction)
        action, done = decide(registry.adapter(owners[atomic]), np.asarray(obs, np.float32), np.int32(atomic))
        return int(action) if isinstance(interface.actions, Discrete) else np.array(action), float(done)

    return policy
