"""Runs the library's functions with 32-bit JAX, whatever the caller has set.

The engine's arrays, the exported programs and the stored policies are all 32-bit. Every public function that computes
with JAX is therefore decorated with `in_32_bits`, and nothing below them needs to name a dtype for this reason.
"""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


def in_32_bits(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Return `function` with `jax_enable_x64` turned off during each call, in the calling thread alone."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        with jax.enable_x64(False):
            return function(*args, **kwargs)

    return call
