"""Checks on a traced program: banned operations, constant indices out of range, and cost."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import lax
from jax.extend import core

from farl_jax.programs.contract import ProgramError
from farl_jax.programs.sandbox import FILENAME
from farl_jax.programs.source import BANNED_MEMBERS, LOOP

MAX_COST = 1_000_000  # arithmetic operations per transition
MAX_OPERATIONS = 10_000  # nodes of the graph, which is what compile time follows
_FOLDED_SIZE = 4096  # constants up to this size are followed, to find indices among them


def check_graph(traced: Any, trusted: bool) -> None:
    """Raise a `ProgramError` for a jaxpr that breaks a rule. A `trusted` one may have any loop and any cost."""
    walk = _Walk(trusted)
    walk.visit(traced, [], repeats=1, line=None)
    if walk.cost > MAX_COST and not trusted:
        raise ProgramError(f"the program costs {walk.cost:,} operations per transition; the limit is {MAX_COST:,}")


class _Walk:
    def __init__(self, trusted: bool) -> None:
        self.trusted = trusted
        self.cost = 0
        self.operations = 0

    def visit(self, graph: Any, inputs: Sequence[Any], repeats: int, line: int | None) -> list[Any]:
        """Walk a jaxpr whose leading inputs are constants or None. Returns its outputs in the same form."""
        jaxpr = getattr(graph, "jaxpr", graph)
        known = dict(zip(jaxpr.constvars, getattr(graph, "consts", ()), strict=False))
        known.update(zip(jaxpr.invars, inputs, strict=False))

        def read(var: Any) -> Any:
            return var.val if isinstance(var, core.Literal) else known.get(var)

        for eqn in jaxpr.eqns:
            outputs = self._equation(eqn, [read(var) for var in eqn.invars], repeats, _line(eqn) or line)
            known.update(zip(eqn.outvars, outputs, strict=False))
        return [read(var) for var in jaxpr.outvars]

    def _equation(self, eqn: Any, values: list[Any], repeats: int, line: int | None) -> list[Any]:
        name, params = eqn.primitive.name, eqn.params
        self.operations += 1
        if self.operations > MAX_OPERATIONS and not self.trusted:
            raise ProgramError(f"the program unrolls past the cost limit of {MAX_OPERATIONS:,} array operations", line)
        if name == "while" and not self.trusted:
            raise ProgramError(LOOP, line)
        if "callback" in name or name.startswith("debug"):
            raise ProgramError(BANNED_MEMBERS["debug"], line)
        if name == "cond":
            for branch in params["branches"]:
                self.visit(branch, values[1:], repeats, line)
            return []
        if name == "scan":
            self.visit(params["jaxpr"], values[: params.get("num_consts", 0)], repeats * params["length"], line)
            return []
        if (inner := params.get("jaxpr", params.get("call_jaxpr"))) is not None:
            return self.visit(inner, values, repeats, line)
        _check_indices(eqn, values, line)
        size = max((math.prod(var.aval.shape) for var in eqn.outvars), default=0)
        if size <= _FOLDED_SIZE and all(value is not None for value in values) and _gives_indices(eqn):
            folded = eqn.primitive.bind(*values, **params)
            return list(folded) if eqn.primitive.multiple_results else [folded]
        self.cost += repeats * _cost(eqn, size)
        return []


def _gives_indices(eqn: Any) -> bool:
    return all(getattr(var.aval.dtype, "kind", "f") in "iub" for var in eqn.outvars)


def _cost(eqn: Any, size: int) -> int:
    shapes = [var.aval.shape for var in eqn.invars]
    if eqn.primitive.name == "dot_general":
        return size * math.prod(shapes[0][axis] for axis in eqn.params["dimension_numbers"][0][0])
    if eqn.primitive.name == "conv_general_dilated":
        return size * math.prod(shapes[1]) // shapes[1][eqn.params["dimension_numbers"].rhs_spec[0]]
    if eqn.primitive.name in ("gather", "slice", "dynamic_slice"):
        return size
    return max([size, *map(math.prod, shapes)])


def _check_indices(eqn: Any, values: list[Any], line: int | None) -> None:
    """JAX's own check sees plain integers only: not index arrays, `take`, `.at[]` or `dynamic_slice`."""
    name, params = eqn.primitive.name, eqn.params
    if name == "dynamic_slice":
        starts = dict(enumerate(values[1:]))
    elif name == "gather" or name.startswith("scatter"):
        if values[1] is None or _leaves_range_on_purpose(eqn):
            return
        numbers = params["dimension_numbers"]
        axes = numbers.start_index_map if name == "gather" else numbers.scatter_dims_to_operand_dims
        starts = {axis: np.asarray(values[1])[..., i] for i, axis in enumerate(axes)}
    else:
        return
    for axis, start in starts.items():
        if start is None:
            continue
        size, first = eqn.invars[0].aval.shape[axis], np.ravel(start)
        last = first + (params["slice_sizes"][axis] - 1 if "slice_sizes" in params else 0)
        # Negative indices have had the size added by now.
        if (outside := np.concatenate([last[last >= size], first[first < 0] - size])).size:
            raise ProgramError(f"index {outside[0]} is out of range for axis {axis} with size {size}", line)


def _leaves_range_on_purpose(eqn: Any) -> bool:
    """The program asked to clip or to fill with a number, or `jnp.repeat` or its like relies on dropping."""
    fill = eqn.params.get("fill_value")
    chosen_fill = fill is not None and fill is not True and abs(fill) < 2**31 - 1  # the defaults: True, NaN, extremes
    inside_jnp = any(frame.file_name.endswith("lax_numpy.py") for frame in _frames(eqn))
    return eqn.params["mode"] == lax.GatherScatterMode.CLIP or chosen_fill or inside_jnp


def _frames(eqn: Any) -> list[Any]:
    return eqn.source_info.traceback.frames if eqn.source_info.traceback else []


def _line(eqn: Any) -> int | None:
    return next((frame.line_num for frame in _frames(eqn) if frame.file_name == FILENAME), None)
