"""The adapters in use: which are registered, and how they reload."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from farl_jax.errors import UserError, unknown
from farl_jax.learners.distributions import greedy_action
from farl_jax.runs.arrays import load_arrays
from farl_jax.runs.ledger import read_ledger
from farl_jax.skills.policy import Adapter
from farl_jax.skills.storage import BACKBONE, load_backbone
from farl_jax.tasks.interface import Discrete


def best_gain(current: float, checkpoints: Sequence[float]) -> int | None:
    """The first checkpoint with the largest validation gain, if that gain is above zero."""
    best = int(np.argmax(checkpoints))
    return best if checkpoints[best] > current else None


@dataclass(frozen=True)
class Registry:
    """`owners` names each atomic task's adapter. An owner with none `registered` uses the `base`."""

    owners: Sequence[str]
    base: Adapter
    registered: Mapping[str, Adapter]

    @classmethod
    def read(cls, folder: Path, owners: Sequence[str], base: Adapter, files: Mapping[str, str]) -> "Registry":
        return cls(owners, base, {owner: load_arrays(folder / name) for owner, name in files.items()})

    def adapter(self, owner: str) -> Adapter:
        return self.registered.get(owner, self.base)

    def with_adapters(self, adapters: Mapping[str, Adapter]) -> "Registry":
        return Registry(self.owners, self.base, {**self.registered, **adapters})

    def stacked(self) -> tuple[list[Adapter], np.ndarray]:
        """An adapter for each owner, and each atomic task's index among them."""
        names = list(dict.fromkeys(self.owners))
        return list(map(self.adapter, names)), np.array(list(map(names.index, self.owners)), np.int32)


def load_skills(run_dir: str | os.PathLike[str]) -> Callable[[str, Any], tuple[Any, float]]:
    """The policy of an `evolve` run after its last round: (atomic instruction, raw observation) -> (action, done).

    The action is as `load_policy` gives it, and `done` is the termination head's probability. A stage is over
    once that has been at least 0.95 for three observations in a row.
    """
    folder = Path(run_dir).expanduser()
    with read_ledger(folder) as ledger:
        rounds, owners = ledger.metadata("rounds"), ledger.metadata("owners")
    if not rounds:
        raise UserError(f"{folder} holds no finished round of `evolve`")
    (frozen, base, *_), interface, instructions = load_backbone(folder / BACKBONE)
    registry, frozen = Registry.read(folder, owners, base, rounds[-1]["registry"]), jax.device_put(frozen)

    @jax.jit
    def decide(adapter: Adapter, obs: jax.Array, atomic: jax.Array) -> tuple[jax.Array, jax.Array]:
        out = frozen(adapter, obs[None], atomic[None])
        return interface.actions.from_policy(greedy_action(out.action, interface.actions)[0]), jax.nn.sigmoid(
            out.done[0]
        )

    def policy(instruction: str, obs: Any) -> tuple[Any, float]:
        if instruction not in instructions:
            raise UserError(unknown("atomic task", instruction, instructions))
        if np.shape(obs) != (interface.size,):
            raise UserError(f"the policy takes one observation of {interface.size} values, not shape {np.shape(obs)}")
        atomic = instructions.index(instruction)
        action, done = decide(registry.adapter(owners[atomic]), np.asarray(obs, np.float32), np.int32(atomic))
        return int(action) if isinstance(interface.actions, Discrete) else np.array(action), float(done)

    return policy
