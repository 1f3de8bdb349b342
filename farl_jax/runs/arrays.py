"""Stores nested dicts and lists of arrays as NumPy .npz archives. A run's policies, states and episodes use it.

An array's name in the archive is its path in the tree, as in `actor/layers/[0]/w`.
"""

import io
import zipfile
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import jax
import numpy as np
from flax.traverse_util import unflatten_dict

from farl_jax.runs import format1
from farl_jax.runs.damage import reading
from farl_jax.runs.files import write_atomically


def pack_arrays(tree: Any, compress: bool = False) -> bytes:
    """Return a tree of arrays as the bytes of an .npz archive."""

    def name(key: Any) -> str:
        return f"[{key.idx}]" if isinstance(key, jax.tree_util.SequenceKey) else quote(key.key)

    arrays = {"/".join(name(key).replace("/", "%2F") for key in path): x for path, x in jax.tree.leaves_with_path(tree)}
    (np.savez_compressed if compress else np.savez)(archive := io.BytesIO(), allow_pickle=False, **arrays)
    return archive.getvalue()


def unpack_arrays(archive: bytes) -> Any:
    """Return the tree that `pack_arrays` was given, or raise `zipfile.BadZipFile` if the archive is damaged."""

    def restored(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        if "[0]" in node:
            return [restored(node[f"[{i}]"]) for i in range(len(node))]
        return {unquote(name): restored(child) for name, child in node.items()}

    try:
        _check_archive(archive)
        arrays = dict(np.load(io.BytesIO(archive)))
    except MemoryError:
        raise
    except Exception as error:  # The type depends on which field or which decompressor the damage reaches.
        raise zipfile.BadZipFile(error) from error
    return restored(unflatten_dict(arrays, sep="/"))


def _check_archive(archive: bytes) -> None:
    """Check every array's CRC. NumPy alone would accept a damaged shape that makes an array smaller."""
    with zipfile.ZipFile(io.BytesIO(archive)) as opened:
        if damaged := opened.testzip():
            raise ValueError(f"{damaged} does not match its checksum")
        # A damaged name or length in the archive's directory can hide arrays. The archive's last record counts them.
        if len(set(opened.namelist())) < int.from_bytes(archive[-12:-10], "little"):
            raise ValueError("some of its arrays are missing")


def save_arrays(path: Path, tree: Any) -> None:
    """Write a tree of arrays to `path`, which ends in .npz."""
    write_atomically(path, pack_arrays(tree))


def load_arrays(path: Path) -> Any:
    """Read the tree at `path`, or else the file that a run of format 1 has in its place.

    A `DamageError` is raised if it is missing or damaged.
    """
    with reading(stored := stored_path(path)):
        return unpack_arrays(stored.read_bytes()) if stored.suffix == ".npz" else format1.read_arrays(stored)


def stored_path(path: Path) -> Path:
    """Return the file or folder that `load_arrays` reads for `path`."""
    return format1.format1_path_for(path) or path


def has_arrays(path: Path) -> bool:
    """Tell whether `load_arrays` would find something at `path`."""
    return path.is_file() or format1.format1_path_for(path) is not None
