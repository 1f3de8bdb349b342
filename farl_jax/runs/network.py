"""Runs a champion's policy with NumPy alone. This file is copied into the champion's folder, beside network.npz.

    from network import act
    action = act(features)

`features` is what observation.py's `observe` returns, as one vector or a batch. If `observe` returns `obs.vector`,
pass the raw observation, or the environment's own. `raw_vector` turns the environment's own into the raw one.

The action is the network's own, before any `transform_action`. policy.onnx has the whole policy, programs included.
"""

import functools
import json
import operator
from pathlib import Path
from typing import Any

import numpy as np


def act(features: Any, seed: int | None = None, file: Path | None = None) -> Any:
    """Return the policy's deterministic action, in the form that the environment takes.

    Args:
        features: The observation program's output, of shape [..., features]. If there is no such program, it can also
            be one of the environment's own observations, such as a dict.
        seed: Which seed's policy to use, as an index from 0 into the seeds that the champion trained on. The default
            is the one that `load_policy` gives.
        file: The network's arrays. The default is the network.npz beside this file.

    Returns:
        Integers of shape [...] for a discrete task, or of shape [..., entries] for a MultiDiscrete or MultiBinary one.
        Otherwise, floats of shape [..., actions] within the task's bounds.
    """
    stored = _load_arrays(file)
    seed = int(stored.get("seed", 0)) if seed is None else seed
    if stored.get("takes_raw") and not _is_raw(features, stored):
        features = raw_vector(features, file)
    x = np.asarray(features, np.float32)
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
        return stored["actions"].take(x.argmax(axis=-1), axis=0) if "actions" in stored else x.argmax(axis=-1)
    low, high = stored["low"], stored["high"]
    x = np.tanh(x[..., : len(low)]) if stored["squashed"] else x
    return np.clip(x * (high - low) / 2 + (high + low) / 2, low, high)


def raw_vector(observation: Any, file: Path | None = None) -> np.ndarray:
    """Flatten one of the environment's own observations, such as a dict or a tuple, as it was flattened in training.

    Args:
        observation: The observation, as the environment returns it.
        file: The network's arrays. The default is the network.npz beside this file.

    Returns:
        The raw observation, a float32 vector.
    """
    pieces = []
    for path, size, one_hot in _load_arrays(file)["parts"]:
        values = np.asarray(functools.reduce(operator.getitem, path, observation), float).reshape(size)
        pieces += [values[i] == low + np.arange(count) for i, (low, count) in enumerate(one_hot)] or [values]
    return np.concatenate(pieces or [observation], dtype=np.float32)


def _is_raw(value: Any, stored: dict[str, Any]) -> bool:
    """Tell a raw observation, or a batch of them, from one of the environment's own."""
    if not stored["parts"]:
        return True
    try:
        shape = np.shape(value)
    except ValueError:  # It is a tuple of arrays of different shapes.
        return False
    return shape[-1:] == stored["mean"].shape[1:] and not (isinstance(value, tuple) and len(shape) > 1)


@functools.cache
def _load_arrays(file: Path | None) -> dict[str, Any]:
    with np.load(file or Path(__file__).with_name("network.npz")) as arrays:
        return dict(arrays) | {"parts": json.loads(str(arrays.get("parts", "[]")))}
