"""`vmap` over worlds, in groups where a whole batch could hang a CPU.

jaxlib splits a large batch of matrices among XLA's threads, and waits for the parts on one of those threads. MJX
factors two matrices at once, which on two cores leaves no thread for the parts. A batch below jaxlib's least work
for a thread is never split.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Jaxpr, jaxprs_in_params

_LEAST_SPLIT_WORK = 200_000  # kMinWorkPerTask in jaxlib/cpu/lapack_kernels.cc
_LAPACK = {"cholesky", "lu", "triangular_solve"}

# LLVM's optimisation levels, for a function that runs once and for one that does little arithmetic. Those that draw
# random numbers compile three to five times as fast at these levels.
ONCE, LIGHT = 0, 1


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def compiler_options(level: int | None) -> dict[str, Any]:
    """Options for `jax.jit` that shorten a compile on a CPU, at LLVM's optimisation `level` if one is given."""
    options: dict[str, Any] = {} if level is None else {"xla_backend_optimization_level": level}
    if jax.__version__.startswith("0.10."):  # XLA refuses an option that it lacks, and these are checked there alone
        options["xla_cpu_parallel_codegen_split_count"] = max(2, jax.local_device_count())
        if level is not None:
            options["xla_cpu_use_fusion_emitters"] = False  # the older code generator takes half as long
    return options if on_cpu() else {}


def vmap_envs(function: Callable[..., Any], *batches: Any) -> Any:
    function, worlds = jax.jit(function), len(jax.tree.leaves(batches)[0])  # all callers then share one trace
    group = worlds
    if on_cpu():
        work = _matrix_work(function.trace(*jax.tree.map(lambda x: x[0], batches)).jaxpr.jaxpr)
        # A divisor, since a remainder would compile the function a second time.
        group = next(n for n in range(worlds, 0, -1) if n == 1 or (worlds % n == 0 and n * work < _LEAST_SPLIT_WORK))
    if group == worlds:
        return jax.vmap(function)(*batches)
    # `lax.map`'s own `batch_size` fails on an empty array, such as a model's `mocap_pos`.
    groups = jax.tree.map(lambda x: x.reshape(worlds // group, group, *x.shape[1:]), batches)
    results = jax.lax.map(lambda some: jax.vmap(function)(*some), groups)
    return jax.tree.map(lambda x: x.reshape(worlds, *x.shape[2:]), results)


def _matrix_work(jaxpr: Jaxpr) -> int:
    """A bound on the operations of the largest call to LAPACK."""
    operands: list[Any] = [x.aval for eqn in jaxpr.eqns if eqn.primitive.name in _LAPACK for x in eqn.invars]
    inner = [_matrix_work(part) for eqn in jaxpr.eqns for part in jaxprs_in_params(eqn.params)]
    return max([0, *inner, *(x.size * max(x.shape[-2:]) for x in operands)])
