"""Validates a program's episode memory, and packs it into one int32 vector.

Episode memory is the dict that a program declares as `MEMORY` and updates in `remember`. Packing lets the engine stack
the episode memories of lanes with different programs in one array.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from farl_jax.programs.contract import MAX_MEMORY, ProgramError, as_array

Memory = dict[str, jax.Array]


def as_memory(value: Any, what: str) -> Memory:
    """Convert a value from a program to a dict of arrays, or raise a `ProgramError` that calls it `what`."""
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise ProgramError(f"{what} must be a dict with string keys, but is {type(value).__name__}")
    return {key: as_array(entry, f"the entry {key!r} of {what}") for key, entry in value.items()}


def initial_memory(declared: Any, remember: Callable[[Memory], Any]) -> Memory:
    """Check a program's declared `MEMORY`, and return it with dtypes that can also hold what `remember` returns.

    The argument `remember` maps an episode memory to the shapes and dtypes of the next one. Promoting one entry's dtype
    can promote another entry that is computed from it, so promotion repeats until nothing changes.
    """
    memory = as_memory(declared, "MEMORY")
    if (size := sum(entry.size for entry in memory.values())) > MAX_MEMORY:
        raise ProgramError(f"MEMORY holds {size:,} values; the limit is {MAX_MEMORY:,}")
    memory = {key: entry.astype(_storage_dtype(entry.dtype)) for key, entry in memory.items()}
    while True:
        next_memory = remember(memory)
        if set(next_memory) != set(memory):
            raise ProgramError(f"remember returns the keys {sorted(next_memory)}, but MEMORY declares {sorted(memory)}")
        for key, entry in memory.items():
            if next_memory[key].shape != entry.shape:
                raise ProgramError(
                    f"remember returns {key!r} with shape {next_memory[key].shape}, but in MEMORY it has {entry.shape}"
                )
        dtypes = {key: _storage_dtype(jnp.promote_types(memory[key].dtype, next_memory[key].dtype)) for key in memory}
        if all(dtypes[key] == memory[key].dtype for key in memory):
            return memory
        memory = {key: entry.astype(dtypes[key]) for key, entry in memory.items()}


def _storage_dtype(dtype: Any) -> Any:
    """Return the dtype in which an entry is stored: bool, uint32, int32 or float32."""
    if dtype in (jnp.bool_, jnp.uint32):
        return dtype
    return jnp.int32 if jnp.issubdtype(dtype, jnp.integer) else jnp.float32


def pack(memory: Memory, template: Memory) -> jax.Array:
    """Return the bits of all entries as one int32 vector, using the order and dtypes of `template`.

    One spare word is appended, so that the vector is never empty.
    """
    entries = [memory[key].astype(entry.dtype).ravel() for key, entry in template.items()]
    words = [e.astype(jnp.int32) if e.dtype == bool else lax.bitcast_convert_type(e, jnp.int32) for e in entries]
    return jnp.concatenate([*words, jnp.zeros(1, jnp.int32)])


def unpack(words: jax.Array, template: Memory) -> Memory:
    """Undo `pack`, and return an episode memory with the keys, shapes and dtypes of `template`."""
    memory, start = {}, 0
    for key, entry in template.items():
        part, start = words[start : start + entry.size].reshape(entry.shape), start + entry.size
        memory[key] = part != 0 if entry.dtype == bool else lax.bitcast_convert_type(part, entry.dtype)
    return memory
