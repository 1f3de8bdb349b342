"""Traces one function of a program, checks its graph, and exports it with `jax.export`."""

import base64
from collections.abc import Callable
from typing import Any

import jax
import jax.export
import numpy as np

from farl_jax.programs.contract import CHECK_EPISODES
from farl_jax.programs.graph import check_graph

PLATFORMS = ("cpu", "cuda", "tpu")


def export(function: Callable[..., Any], trusted: bool, *example: Any) -> tuple[Callable[..., Any], str]:
    """Trace `function` once, check its jaxpr, and export it with a leading batch axis of any size.

    The results are the batched function and its serialised form in base64.
    """
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*example)
    check_graph(traced, trusted)

    def run(*arrays: jax.Array) -> Any:
        return jax.tree.unflatten(jax.tree.structure(shapes), jax.core.eval_jaxpr(traced.jaxpr, traced.consts, *arrays))

    (batch,) = jax.export.symbolic_shape("batch")
    specs = [jax.ShapeDtypeStruct((batch, *x.shape), x.dtype) for x in example]
    exported = jax.export.export(jax.jit(jax.vmap(run)), platforms=PLATFORMS)(*specs)
    return exported.call, base64.b64encode(exported.serialize()).decode()


def checked_steps(valid: np.ndarray) -> np.ndarray:
    """Return a mask [episode, time] of the steps on which a program's values must be finite.

    Only the first `CHECK_EPISODES` episodes count, so whether a program passes does not depend on the probe's size.
    """
    return valid & (np.arange(len(valid)) < CHECK_EPISODES)[:, None]
