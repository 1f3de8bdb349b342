"""Reads the files of runs of format 1, so that such runs can still be loaded and resumed.

That format stores policies in Orbax and SEES's arrays in msgpack, and has other names for a snapshot's arrays.
"""

import contextlib
import json
import re
from pathlib import Path
from typing import Any

import flax.serialization
import jax
import numpy as np

# Regex substitutions from the array names in a format 1 snapshot to the current ones, applied in this order.
_SNAPSHOT_NAMES = (
    (r"^\.actors\.worlds\.", ".rollout.env_state."),
    (r"^\.actors\.tally\.", ".rollout.metrics."),
    (r"^\.actors\.", ".rollout."),
    (r"^\.moments\.", ".obs_statistics."),
    (r"^\.state\.return_moments\.", ".state.return_statistics."),
    (r"^\.state\.(actor_|critic_|)optimiser\b", r".state.\1opt_state"),
    (r"^(\.rollout\.metrics\.|)optimiser$", r"\1learner_metrics"),
)


def format1_path_for(path: Path) -> Path | None:
    """Return the msgpack file or the Orbax folder that takes the place of a missing .npz file, if there is one."""
    if path.suffix == ".npz" and path.exists():
        return None
    return next((other for other in (path.with_suffix(".msgpack"), path.with_suffix("")) if other.exists()), None)


def read_arrays(path: Path) -> Any:
    """Read a msgpack file, or a folder with a policy's Orbax checkpoint."""
    if path.is_file():
        return flax.serialization.msgpack_restore(path.read_bytes())
    for name, leaf in json.loads((path / "state/_METADATA").read_bytes())["tree_metadata"].items():
        if name != str(tuple(part["key"] for part in leaf["key_metadata"])):
            raise ValueError(f"the name of the array {name} has changed")
    import orbax.checkpoint as orbax  # It is slow to import, and only these runs need it.
    import tensorstore

    # Orbax reads concurrently, and after a failure its other reads print tracebacks. So read its store alone first.
    base = {"driver": "file", "path": f"{path.resolve()}/state/"}
    store = tensorstore.KvStore.open({"driver": "ocdbt", "base": base}).result()
    for key in store.list().result():
        store.read(key).result()
    # With its default options, Orbax would wait for the other processes of a cluster.
    single_process = orbax.options.MultiprocessingOptions(active_processes={0})
    handler = orbax.PyTreeCheckpointHandler(use_zarr3=True, multiprocessing_options=single_process)
    stored = handler.restore(path.resolve() / "state", args=orbax.args.PyTreeRestore())
    policy = {"actor": stored["actor"], "obs_statistics": stored["moments"]}
    _compare_with_export(policy, path.with_name("network.npz"))
    return policy


def _compare_with_export(policy: Any, network: Path) -> None:
    """Raise `ValueError` if a champion's policy lacks a value that its NumPy export has.

    Orbax has no checksum for a large array, but the export has. A missing or damaged export is ignored.
    """
    exported: list[np.ndarray] = []
    with contextlib.suppress(Exception), network.open("rb") as file, np.load(file) as arrays:
        if arrays.zip.testzip() is None:
            exported = [arrays[name] for name in arrays if re.fullmatch(r"[wb]\d+|mean", name)]
    values = np.concatenate([np.ravel(x) for x in jax.tree.leaves(policy)])
    if not all(np.isin(x, values).all() for x in exported):
        raise ValueError(f"its weights differ from those in {network.name}")


def renamed_snapshot(arrays: dict[str, Any]) -> dict[str, Any]:
    """Return a snapshot's arrays under their current names. Only format 1 has an array named `optimiser`."""
    for old, new in _SNAPSHOT_NAMES if "optimiser" in arrays else ():
        arrays = {re.sub(old, new, name): array for name, array in arrays.items()}
    return arrays
