"""Exports a champion's policy for use with NumPy alone. `write_champion` calls it."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from farl_jax.flattening import Part
from farl_jax.learners import Learner
from farl_jax.learners.normalization import CLIP, EPSILON
from farl_jax.population.policy import Policy
from farl_jax.runs import network
from farl_jax.tasks.interface import Actions, Box, DiscreteGrid


def export_network(
    folder: Path,
    learner: Learner,
    policy: Policy,
    actions: Actions,
    width: int,
    parts: Sequence[Part] = (),
    takes_raw: bool = False,
    seed: int = 0,
) -> None:
    """Write a policy's arrays to network.npz in `folder`, and copy `network.py`, which runs them, beside it.

    `policy` and the exported weights and statistics have a leading axis of seeds. Input features beyond the observation
    program's `width` are padding, and are dropped. Nothing is written if the learner's policy is not a plain MLP.

    `parts` say how the environment's own observation is flattened, if it is not a vector. `takes_raw` is whether the
    network's input is the raw observation. `seed` is the index of the seed that acts by default.
    """
    if (mlp := learner.as_mlp(policy.actor)) is None:
        return
    layers, obs_statistics = mlp.layers, policy.obs_statistics
    has_statistics = obs_statistics.samples[:, None] > 0
    arrays: dict[str, Any] = {
        "mean": obs_statistics.mean[:, :width],
        "scale": np.where(has_statistics, 1 / np.sqrt(obs_statistics.variance[:, :width] + EPSILON), 1).astype(
            np.float32
        ),
        "clip": np.where(has_statistics, CLIP, np.inf).astype(np.float32),
        "layers": len(layers),
        "activation": learner.activation,
        "layer_norm": mlp.layer_norm,
        "squashed": mlp.squashed,
    }
    for i, layer in enumerate(layers):
        arrays |= {f"w{i}": layer["w"] if i else layer["w"][:, :width], f"b{i}": layer["b"]}
    if isinstance(actions, Box):
        arrays |= {name: np.full(actions.size, getattr(actions, name), np.float32) for name in ("low", "high")}
    if isinstance(actions, DiscreteGrid):
        arrays["actions"] = actions.values
    arrays |= {"parts": json.dumps(parts), "takes_raw": takes_raw, "seed": seed}
    np.savez(folder / "network.npz", **arrays)
    shutil.copyfile(network.__file__, folder / "network.py")
