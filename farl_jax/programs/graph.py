"""Checks a traced program's jaxpr for banned operations, constant indices out of range and excessive cost.

`tracing.py` calls `check_graph` on each function before it exports it.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import lax
from jax.extend import core

from farl_jax.programs.contract import ProgramError
from farl_jax.programs.purity import USE_MEMORY
from farl_jax.programs.sandbox import FILENAME
from farl_jax.programs.source import BANNED_MEMBERS, WHILE_LOOP_REASON

MAX_COST = 1_000_000  # The most arithmetic operations per transition.
MAX_OPERATIONS = 10_000  # The most equations in the jaxpr. Compile time grows with their number.
_MAX_FOLDED_SIZE = 4096  # Integer constants of up to this many elements are evaluated, as they may be indices.


def check_graph(traced: Any, trusted: bool) -> None:
    """Raise a `ProgramError` for a jaxpr that breaks a rule. A `trusted` one may have any loop and any cost."""
    # A `Ref` that the function creates for itself leaves no such effect. JAX does not export these classes.
    if any(type(effect).__name__ in ("WriteEffect", "AccumEffect") for effect in traced.effects):
        raise ProgramError(f"the program writes to a `jax.Ref` from outside its functions. {USE_MEMORY}")
    walker = _GraphWalker(trusted)
    walker.visit(traced, [], repeats=1, line=None)
    if walker.cost > MAX_COST and not trusted:
        raise ProgramError(f"the program costs {walker.cost:,} operations per transition; the limit is {MAX_COST:,}")


class _GraphWalker:
    """Visits every equation of a jaxpr, nested ones included, to check it and to add up the cost."""

    def __init__(self, trusted: bool) -> None:
        self.trusted = trusted
        self.cost = 0
        self.operations = 0

    def visit(self, graph: Any, inputs: Sequence[Any], repeats: int, line: int | None) -> list[Any]:
        """Check a jaxpr, and return the value of each output that is a known constant, with None for the others.

        `inputs` gives the leading inputs in the same form. `repeats` is how often the enclosing scans run the jaxpr,
        and `line` is the program line to report for an equation that has none of its own.
        """
        jaxpr = getattr(graph, "jaxpr", graph)
        constants = dict(zip(jaxpr.constvars, getattr(graph, "consts", ()), strict=False))
        constants.update(zip(jaxpr.invars, inputs, strict=False))

        def read(var: Any) -> Any:
            return var.val if isinstance(var, core.Literal) else constants.get(var)

        for eqn in jaxpr.eqns:
            outputs = self._visit_equation(eqn, [read(var) for var in eqn.invars], repeats, _program_line(eqn) or line)
            constants.update(zip(eqn.outvars, outputs, strict=False))
        return [read(var) for var in jaxpr.outvars]

    def _visit_equation(self, eqn: Any, values: list[Any], repeats: int, line: int | None) -> list[Any]:
        """Check one equation and count its cost. Return its outputs as `visit` does, or [] if none is known."""
        name, params = eqn.primitive.name, eqn.params
        self.operations += 1
        if self.operations > MAX_OPERATIONS and not self.trusted:
            raise ProgramError(f"the program unrolls past the cost limit of {MAX_OPERATIONS:,} array operations", line)
        if name == "while" and not self.trusted:
            raise ProgramError(WHILE_LOOP_REASON, line)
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
        output_size = max((math.prod(var.aval.shape) for var in eqn.outvars), default=0)
        if output_size <= _MAX_FOLDED_SIZE and all(value is not None for value in values) and _has_integer_outputs(eqn):
            folded = eqn.primitive.bind(*values, **params)
            return list(folded) if eqn.primitive.multiple_results else [folded]
        self.cost += repeats * _cost(eqn, output_size)
        return []


def _has_integer_outputs(eqn: Any) -> bool:
    """Tell whether all outputs are integers or booleans, from which an index could be computed."""
    return all(getattr(var.aval.dtype, "kind", "f") in "iub" for var in eqn.outvars)


def _cost(eqn: Any, output_size: int) -> int:
    """Estimate the number of arithmetic operations in one equation."""
    shapes = [var.aval.shape for var in eqn.invars]
    if eqn.primitive.name == "dot_general":
        return output_size * math.prod(shapes[0][axis] for axis in eqn.params["dimension_numbers"][0][0])
    if eqn.primitive.name == "conv_general_dilated":
        return output_size * math.prod(shapes[1]) // shapes[1][eqn.params["dimension_numbers"].rhs_spec[0]]
    if eqn.primitive.name in ("gather", "slice", "dynamic_slice"):
        return output_size
    return max([output_size, *map(math.prod, shapes)])


def _check_indices(eqn: Any, values: list[Any], line: int | None) -> None:
    """Raise a `ProgramError` if the equation reads or writes at a constant index that is out of range.

    JAX's own check covers only plain integers. This one covers index arrays, `take`, `.at[]` and `dynamic_slice`.
    """
    name, params = eqn.primitive.name, eqn.params
    if name == "dynamic_slice":
        starts = dict(enumerate(values[1:]))
    elif name == "gather" or name.startswith("scatter"):
        if values[1] is None or _leaves_range_on_purpose(eqn):
            return
        dimension_numbers = params["dimension_numbers"]
        axes = dimension_numbers.start_index_map if name == "gather" else dimension_numbers.scatter_dims_to_operand_dims
        starts = {axis: np.asarray(values[1])[..., i] for i, axis in enumerate(axes)}
    else:
        return
    for axis, start in starts.items():
        if start is None:
            continue
        size, first = eqn.invars[0].aval.shape[axis], np.ravel(start)
        last = first + (params["slice_sizes"][axis] - 1 if "slice_sizes" in params else 0)
        # JAX has already added the size to a negative index, so it is subtracted again for the message.
        if (outside := np.concatenate([last[last >= size], first[first < 0] - size])).size:
            raise ProgramError(f"index {outside[0]} is out of range for axis {axis} with size {size}", line)


def _leaves_range_on_purpose(eqn: Any) -> bool:
    """Tell whether a gather or scatter is meant to have indices out of range.

    That is so if the program asked to clip them or chose a fill value, or if the operation comes from a function such
    as `jnp.repeat`, which relies on such indices being dropped.
    """
    fill = eqn.params.get("fill_value")
    # JAX's default fill values are True, NaN and the extreme integers. Any other value was chosen by the program.
    chosen_fill = fill is not None and fill is not True and abs(fill) < 2**31 - 1
    inside_jnp = any(frame.file_name.endswith("lax_numpy.py") for frame in _frames(eqn))
    return eqn.params["mode"] == lax.GatherScatterMode.CLIP or chosen_fill or inside_jnp


def _frames(eqn: Any) -> list[Any]:
    return eqn.source_info.traceback.frames if eqn.source_info.traceback else []


def _program_line(eqn: Any) -> int | None:
    """Return the line of the program that produced the equation, or None if it is unknown."""
    return next((frame.line_num for frame in _frames(eqn) if frame.file_name == FILENAME), None)
