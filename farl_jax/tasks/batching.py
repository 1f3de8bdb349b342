"""Batches a function over environments without hanging a CPU, and chooses options that shorten compiles on a CPU.

A plain `vmap` can deadlock. jaxlib splits a large batch of matrices among XLA's threads, and blocks one of those
threads until the parts are done. MJX factors two matrices at once, which on two cores leaves no thread for the parts.
jaxlib never splits a batch that is below its minimum work per thread, so `vmap_envs` runs chunks that stay below it.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Jaxpr, jaxprs_in_params

_MIN_SPLIT_WORK = 200_000  # This is kMinWorkPerTask in jaxlib/cpu/lapack_kernels.cc.
_LAPACK = {"cholesky", "lu", "triangular_solve"}

# LLVM optimisation levels: `RUN_ONCE_LEVEL` is for a function that runs once, and `LIGHT_WORK_LEVEL` for one that does
# little arithmetic. Functions that draw random numbers compile three to five times as fast at these levels.
RUN_ONCE_LEVEL, LIGHT_WORK_LEVEL = 0, 1


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def compiler_options(level: int | None) -> dict[str, Any]:
    """Return `jax.jit` options that shorten a compile on a CPU, at LLVM's optimisation `level` if one is given."""
    options: dict[str, Any] = {} if level is None else {"xla_backend_optimization_level": level}
    # XLA refuses an option that it does not know, and these two have only been checked with JAX 0.10.
    if jax.__version__.startswith("0.10."):
        options["xla_cpu_parallel_codegen_split_count"] = max(2, jax.local_device_count())
        if level is not None:
            options["xla_cpu_use_fusion_emitters"] = False  # The older code generator takes half as long.
    return options if on_cpu() else {}


def vmap_envs(function: Callable[..., Any], *batches: Any) -> Any:
    """Apply `function` over the leading axis of `batches`, as `vmap` does, but in chunks if a CPU could hang."""
    # Jitting the function lets all callers share one trace of it.
    function, envs = jax.jit(function), len(jax.tree.leaves(batches)[0])
    chunk_size = envs
    if on_cpu():
        work = _matrix_work(function.trace(*jax.tree.map(lambda x: x[0], batches)).jaxpr.jaxpr)
        # The chunk size divides the batch, because a remainder would compile the function a second time.
        chunk_size = next(n for n in range(envs, 0, -1) if n == 1 or (envs % n == 0 and n * work < _MIN_SPLIT_WORK))
    if chunk_size == envs:
        return jax.vmap(function)(*batches)
    # `lax.map`'s own `batch_size` fails on an empty array, such as a model's `mocap_pos`.
    chunks = jax.tree.map(lambda x: x.reshape(envs // chunk_size, chunk_size, *x.shape[1:]), batches)
    results = jax.lax.map(lambda chunk: jax.vmap(function)(*chunk), chunks)
    return jax.tree.map(lambda x: x.reshape(envs, *x.shape[2:]), results)


def _matrix_work(jaxpr: Jaxpr) -> int:
    """Return an upper bound on the number of operations in the jaxpr's largest call to LAPACK."""
    operands: list[Any] = [x.aval for eqn in jaxpr.eqns if eqn.primitive.name in _LAPACK for x in eqn.invars]
    inner = [_matrix_work(part) for eqn in jaxpr.eqns for part in jaxprs_in_params(eqn.params)]
    return max([0, *inner, *(x.size * max(x.shape[-2:]) for x in operands)])
