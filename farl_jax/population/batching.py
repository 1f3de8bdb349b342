"""Applies a function to many lanes, either in a loop or as one batch. The physics and the learners' stages use it."""

from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp

from farl_jax.tasks.batching import on_cpu
from farl_jax.tasks.episodes import select

# `serial` loops over the lanes, which keeps each in a CPU's cache and skips those that are idle.
# `parallel` works on all of them in one batch, which an accelerator needs.
Batching = Literal["serial", "parallel"]


def default_batching() -> Batching:
    """Return `serial` on a CPU, and `parallel` on an accelerator."""
    return "serial" if on_cpu() else "parallel"


def update_rows(batching: Batching, function: Callable[..., Any], mask: jax.Array, state: Any, *inputs: Any) -> Any:
    """Return `state`, with each row where `mask` is true replaced by `function(row of state, *rows of inputs)`."""
    if batching == "parallel":
        return select(mask, jax.vmap(function)(state, *inputs), state)
    rows = jnp.arange(len(mask))

    def next_masked_row(row: Any) -> jax.Array:
        return jnp.min(jnp.where(mask & (rows >= row), rows, len(mask)))

    def update(carry: tuple[jax.Array, Any]) -> tuple[jax.Array, Any]:
        row, state = carry
        row_args = jax.tree.map(lambda x: jax.lax.dynamic_index_in_dim(x, row, keepdims=False), (state, *inputs))
        state = jax.tree.map(
            lambda x, new: jax.lax.dynamic_update_index_in_dim(x, new, row, 0), state, function(*row_args)
        )
        return next_masked_row(row + 1), state

    return jax.lax.while_loop(lambda carry: carry[0] < len(mask), update, (next_masked_row(0), state))[1]


def in_blocks(block: int | None, function: Callable[..., Any], state: Any, mask: jax.Array, *inputs: Any) -> Any:
    """Compute the new state `function(state, mask, *inputs)` on one block of `block` rows after another.

    A block in which `mask` is all false is skipped, and keeps its state. If `block` is None, all rows are one batch.
    """
    if block is None:
        return function(state, mask, *inputs)
    blocks = jax.tree.map(lambda x: x.reshape(len(mask) // block, block, *x.shape[1:]), (state, mask, *inputs))
    state = update_rows("serial", function, blocks[1].any(axis=1), *blocks)
    return jax.tree.map(lambda x: x.reshape(len(mask), *x.shape[2:]), state)
