"""Implements `load_skills`, which loads the policy of an `evolve` run as a function."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from farl_jax.errors import UserError, unknown
from farl_jax.learners.distributions import greedy_action
from farl_jax.precision import in_32_bits
from farl_jax.runs.ledger import read_ledger
from farl_jax.skills.benchmark import Sensors
from farl_jax.skills.policy import Adapter, FrozenBackbone
from farl_jax.skills.registry import Registry
from farl_jax.skills.storage import BACKBONE_FILE, load_backbone


@in_32_bits
def load_skills(run_dir: str | os.PathLike[str]) -> Callable[..., tuple[Any, float]]:
    """Load the deterministic policy of an `evolve` run, as it was after the last finished round.

    Args:
        run_dir: The run's folder.

    Returns:
        A function `policy(instruction, obs, wording=None)` that returns `(action, done)`. `instruction` is an atomic
        task's, and chooses the adapter. The backbone reads `wording` in its place, if that is given. `obs` is one raw
        observation of shape [features], or the pair `(image, proprioception)` for a backbone that reads images. The
        action is an int for a discrete benchmark, and otherwise a vector within the benchmark's bounds; a chunk is an
        array with one more axis in front. `done` is the termination head's probability that the stage is complete.
        SEES ends a stage once that has been at least 0.95 for three observations in a row.
    """
    folder = Path(run_dir).expanduser()
    with read_ledger(folder) as ledger:
        rounds, owners = ledger.metadata("rounds"), ledger.metadata("owners")
    if not rounds:
        raise UserError(f"{folder} holds no finished round of `evolve`")
    (frozen, base, *_), interface, instructions, texts, sensor_shapes = load_backbone(folder / BACKBONE_FILE)
    registry, frozen = Registry.read(folder, owners, base, rounds[-1]["registry"]), jax.device_put(frozen)

    @jax.jit
    def decide(frozen: FrozenBackbone, adapter: Adapter, inputs: Any) -> tuple[jax.Array, jax.Array]:
        out = frozen(adapter, *jax.tree.map(lambda x: x[None], inputs))
        chunk = jax.vmap(interface.actions.from_policy)(greedy_action(out.action[0], interface.actions))
        return chunk[0] if len(chunk) == 1 else chunk, jax.nn.sigmoid(out.done[0])

    @functools.lru_cache
    def encode(wording: str) -> Any:
        known = texts if wording in texts else [*texts, wording]
        return frozen.backbone.encode(known)[known.index(wording)]

    @in_32_bits
    def policy(instruction: str, obs: Any, wording: str | None = None) -> tuple[Any, float]:
        if instruction not in instructions:
            raise UserError(unknown("atomic task", instruction, instructions))
        atomic = instructions.index(instruction)
        checked = _checked_sensors(obs, sensor_shapes) if sensor_shapes else _checked_state(obs, interface.size)
        encoded = frozen.instructions[atomic] if wording is None else encode(wording)
        if encoded.shape != frozen.instructions.shape[1:]:
            raise UserError(
                f"this run's backbone cannot read the new wording {wording!r}: its encoding has another shape"
            )
        action, done = decide(frozen, registry.adapter(owners[atomic]), (checked, encoded))
        return np.array(action) if action.ndim else int(action), float(done)

    return policy


def _checked_state(obs: Any, size: int) -> np.ndarray:
    if np.shape(obs) != (size,):
        raise UserError(f"the policy takes one observation of {size} values, not shape {np.shape(obs)}")
    return np.asarray(obs, np.float32)


def _checked_sensors(obs: Any, shapes: Sensors) -> Sensors:
    if not isinstance(obs, tuple | list) or tuple(map(np.shape, obs)) != shapes:
        raise UserError(
            f"the policy takes the pair (image, proprioception), of shapes {shapes.image} and {shapes.proprioception}"
        )
    if not np.issubdtype(np.asarray(obs[0]).dtype, np.floating):
        raise UserError("the image must be floats from 0 to 1; divide one of bytes by 255")
    return Sensors._make(np.asarray(part, np.float32) for part in obs)
