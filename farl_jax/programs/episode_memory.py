"""A program's episode memory, packed into one vector so that lanes with different programs stack."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from farl_jax.programs.contract import MAX_MEMORY, ProgramError, as_array

Memory = dict[str, jax.Array]


def as_memory(value: Any, what: str) -> Memory:
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise ProgramError(f"{what} must be a dict with string keys, but is {type(value).__name__}")
    return {key: as_array(entry, f"the entry {key!r} of {what}") for key, entry in value.items()}


def initial_memory(declared: Any, remember: Callable[[Memory], Any]) -> Memory:
    """`MEMORY`, each entry in the dtype promoted from its initial and remembered values.

    `remember` gives the shapes and dtypes remembered from a memory. Promoting one entry can promote
    another that is computed from it, so this repeats until nothing changes.
    """
    memory = as_memory(declared, "MEMORY")
    if (size := sum(entry.size for entry in memory.values())) > MAX_MEMORY:
        raise ProgramError(f"MEMORY holds {size:,} values; the limit is {MAX_MEMORY:,}")
    memory = {key: entry.astype(_storable(entry.dtype)) for key, entry in memory.items()}
    while True:
        later = remember(memory)
        if set(later) != set(memory):
            raise ProgramError(f"remember returns the keys {sorted(later)}, but MEMORY declares {sorted(memory)}")
        for key, entry in memory.items():
            if later[key].shape != entry.shape:
                raise ProgramError(
                    f"remember returns {key!r} with shape {later[key].shape}, but in MEMORY it has {entry.shape}"
                )
        dtypes = {key: _storable(jnp.promote_types(memory[key].dtype, later[key].dtype)) for key in memory}
        if all(dtypes[key] == memory[key].dtype for key in memory):
            return memory
        memory = {key: entry.astype(dtypes[key]) for key, entry in memory.items()}


def _storable(dtype: Any) -> Any:
    if dtype in (jnp.bool_, jnp.uint32):
        return dtype
    return jnp.int32 if jnp.issubdtype(dtype, jnp.integer) else jnp.float32


def pack(memory: Memory, like: Memory) -> jax.Array:
    """The entries' bits as int32, in the order and dtypes of `like`, and one spare so that it is never empty."""
    entries = [memory[key].astype(entry.dtype).ravel() for key, entry in like.items()]
    words = [e.astype(jnp.int32) if e.dtype == bool else lax.bitcast_convert_type(e, jnp.int32) for e in entries]
    return jnp.concatenate([*words, jnp.zeros(1, jnp.int32)])


def unpack(words: jax.Array, like: Memory) -> Memory:
    memory, start = {}, 0
    for key, entry in like.items():
        part, start = words[start : start + entry.size].reshape(entry.shape), start + entry.size
        memory[key] = part != 0 if entry.dtype == bool else lax.bitcast_convert_type(part, entry.dtype)
    return memory
