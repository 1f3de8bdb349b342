"""Takes digests of plain data, MuJoCo models and JAX functions that are the same in every process."""

import dataclasses
import enum
from collections.abc import Callable, Mapping
from typing import Any

import jax
import mujoco
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from farl_jax.tasks.sources import digest_of

# Floats are rounded, since machines differ in the last bits of what they compute.
_MANTISSA_BITS = 32
_INVERSE_MANTISSA_BITS = 16  # This is for the arrays that MuJoCo computes by inverting the mass matrix.
_MODEL_RESOLUTION = 2.0**-40  # In a model's arrays, a value that should be 0 is often about 1e-17.
# These attributes of `MjModel` depend on where its files lie, or are search structures that follow from the others.
_PATH_ATTRIBUTES = ("paths", "pathadr", "nbuffer")
_DERIVED_ATTRIBUTES = ("signature", "names_map", "bvh_", "oct_", "mesh_graph", "mesh_poly", "mesh_extrema")


def type_name(value: Any) -> str:
    """Return the name of a value's class, which stands for a value that cannot be looked into."""
    return type(value).__name__


def value_digest(value: Any, other: Callable[[Any], Any] = type_name) -> str:
    """Return a digest of numbers, text and arrays, within any containers and dataclasses.

    Args:
        value: The data.
        other: A function that returns plain data to stand for any other object.

    Returns:
        Twelve hexadecimal digits.
    """
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    if value is None or isinstance(value, str | bytes | range | np.dtype | enum.Enum):
        content: Any = value if isinstance(value, bytes) else str(value)
    elif isinstance(value, int):
        content = int(value)
    elif isinstance(value, float | complex) or (hasattr(value, "__array__") and not isinstance(value, type)):
        array = np.asarray(value)
        data = value_digest(array.tolist(), other) if array.dtype.hasobject else digest_of(_rounded(array).tobytes())
        content = array.shape, data
    elif isinstance(value, Mapping):
        content = [value_digest(item, other) for item in sorted(value.items(), key=lambda item: str(item[0]))]
    elif isinstance(value, list | tuple):
        content = [value_digest(item, other) for item in value]
    elif isinstance(value, set | frozenset):
        content = sorted(value_digest(item, other) for item in value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        # A field at its default is left out, so that a class can gain a field without changing the digest.
        fields = [(field, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
        content = value_digest({field.name: entry for field, entry in fields if entry is not field.default}, other)
    else:
        content = value_digest(other(value), other)
    return digest_of(repr(content).encode())


def _rounded(array: np.ndarray, bits: int = _MANTISSA_BITS) -> np.ndarray:
    """Return a float array in float64 with `bits` bits of each mantissa, and any other array as it is."""
    if array.dtype.kind != "f":
        return array
    mantissa, exponent = np.frexp(array.astype(np.float64))
    rounded = np.ldexp(np.round(mantissa * 2.0**bits), exponent - bits) + 0.0  # Adding 0 turns -0 into 0.
    return np.where(np.isnan(rounded), np.nan, rounded)


def model_digests(model: Any) -> dict[str, str]:
    """Return a digest of each array, size and option of an `MjModel`, under a name such as `opt.gravity`."""
    values: dict[str, Any] = {}
    for name in dir(model):
        if name.startswith(("_", *_DERIVED_ATTRIBUTES)) or name.endswith(_PATH_ATTRIBUTES):
            continue
        if name in ("opt", "stat"):
            struct = getattr(model, name)
            values |= {f"{name}.{key}": getattr(struct, key) for key in dir(struct) if not key.startswith("_")}
        elif isinstance(value := getattr(model, name), np.ndarray) and value.dtype.kind == "f":
            bits = _INVERSE_MANTISSA_BITS if name.endswith(("invweight0", "acc0")) else _MANTISSA_BITS
            values[name] = _rounded(_without_noise(value), bits)
        elif isinstance(value, np.ndarray | int | bytes):
            values[name] = value
    return {name: value_digest(value) for name, value in values.items()}


def _without_noise(array: np.ndarray) -> np.ndarray:
    return np.round(array.astype(np.float64) / _MODEL_RESOLUTION) * _MODEL_RESOLUTION


def initial_state(data: Any) -> np.ndarray:
    """Return everything in an `MjData` on which its next step depends, apart from the solver's warm start."""
    parts = int(mujoco.mjtState.mjSTATE_FULLPHYSICS) | int(mujoco.mjtState.mjSTATE_USER)
    mujoco.mj_getState(data.model, data, state := np.zeros(mujoco.mj_stateSize(data.model, parts)), parts)
    return _without_noise(state)


def function_digest(function: Callable[..., Any], *example: Any) -> str:
    """Return a digest of what a JAX function computes, which includes the constants that it closes over.

    Each value's digest is made from its operation and the digests of its operands. So names, unused values and the
    order of independent operations make no difference.
    """
    known: dict[int, str] = {}

    def parameter(value: Any) -> str:
        if not isinstance(value, ClosedJaxpr | Jaxpr):
            return type_name(value)
        if id(value) not in known:
            known[id(value)] = graph(getattr(value, "jaxpr", value), getattr(value, "consts", ()))
        return known[id(value)]

    def graph(jaxpr: Any, constants: Any) -> str:
        digests = {variable: str(i) for i, variable in enumerate([*jaxpr.invars, *jaxpr.constvars])}
        digests |= dict(zip(jaxpr.constvars, map(value_digest, constants), strict=False))

        def operands(variables: Any) -> list[str]:
            return [value_digest(each.val) if isinstance(each, Literal) else digests[each] for each in variables]

        for equation in jaxpr.eqns:
            operation = equation.primitive.name, value_digest(equation.params, parameter), operands(equation.invars)
            digest = digest_of(repr(operation).encode())
            digests |= {variable: f"{digest}.{i}" for i, variable in enumerate(equation.outvars)}
        return value_digest(operands(jaxpr.outvars))

    return parameter(jax.make_jaxpr(function)(*example))
