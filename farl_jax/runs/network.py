"""Runs a champion's policy with NumPy alone. This file is copied into the champion's folder, beside network.npz.

    from network import act
    action = act(features)

`features` is what observation.py's `observe` returns, as one vector or a batch. If `observe` returns `obs.vector`,
pass the raw observation.
"""

import functools
from pathlib import Path
from typing import Any

import numpy as np


def act(features: Any, seed: int = 0, file: Path | None = None) -> Any:
    """Return the policy's deterministic action, in the form that the environment takes.

    Args:
        features: The observation program's output, of shape [..., features].
        seed: Which seed's policy to use, as an index from 0 into the seeds that the champion trained on.
        file: The network's arrays. The default is the network.npz beside this file.

    Returns:
        Integers of shape [...] for a discrete task, and otherwise floats of shape [..., actions] within its bounds.
    """
    stored, x = _load_arrays(file or Path(__file__).with_name("network.npz")), np.asarray(features, np.float32)
    if x.shape[-1:] != stored["mean"].shape[1:]:
        raise ValueError(f"the network takes {stored['mean'].shape[1]} features, not shape {x.shape}")
    x = np.clip((x - stored["mean"][seed]) * stored["scale"][seed], -stored["clip"][seed], stored["clip"][seed])
    *hidden, last = range(int(stored["layers"]))
    for i in hidden:
        x = x @ stored[f"w{i}"][seed] + stored[f"b{i}"][seed]
        if stored["layer_norm"]:
            x = (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5)
        x = np.tanh(x) if stored["activation"] == "tanh" else np.maximum(x, 0)
    x = x @ stored[f"w{last}"][seed] + stored[f"b{last}"][seed]
    if "low" not in stored:  # Only continuous actions have bounds.
        return x.argmax(axis=-1)
    low, high = stored["low"], stored["high"]
    x = np.tanh(x[..., : len(low)]) if stored["squashed"] else x
    return np.clip(x * (high - low) / 2 + (high + low) / 2, low, high)


@functools.cache
def _load_arrays(file: Path) -> dict[str, Any]:
    with np.load(file) as arrays:
        return dict(arrays)
