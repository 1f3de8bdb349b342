"""Builds dataclasses from settings that a user or an LLM wrote, and reports a bad setting as a `UserError`."""

import dataclasses
import functools
import math
import types
import typing
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from farl_jax.errors import UserError, unknown

Record = TypeVar("Record")
# These are cached because each call takes milliseconds, and a ledger has thousands of records.
_adapter: Any = functools.cache(TypeAdapter)
_hints: Any = functools.cache(typing.get_type_hints)


def validated(kind: type[Record], values: Mapping[str, Any], prefix: str = "") -> Record:
    """Validate `values`, and build the dataclass `kind` from them.

    An error names the offending key by its dotted path, with `prefix` in front.
    """
    for fault in _faults(kind, values, prefix):
        raise UserError(fault)
    try:
        return _adapter(kind).validate_python(values)
    except ValidationError as error:
        first = error.errors()[0]
        key = prefix + ".".join(map(str, first["loc"]))
        if first["type"] == "missing":
            raise UserError(f"{key} is required") from None
        if first["type"] == "literal_error":
            valid = first["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
            raise UserError(unknown(key, first["input"], valid)) from None
        cause = first["ctx"]["error"] if first["type"] == "value_error" else first["msg"].lower()
        raise UserError(f"{key}={first['input']!r:.200} is not valid: {cause}") from None


def _faults(kind: Any, value: Any, prefix: str) -> Iterator[str]:
    """Yield a message for each mistake that pydantic would accept: unknown keys, NaN, infinity, `true` as a number."""
    key = prefix.rstrip(".")
    if isinstance(value, Mapping) and (record := _record_of(kind)):
        hints = _hints(record)
        names = [field.name for field in dataclasses.fields(record)]
        for name, entry in value.items():
            if name in names:
                yield from _faults(hints[name], entry, f"{prefix}{name}.")
            else:
                yield unknown("key", f"{prefix}{name}", [prefix + valid for valid in names])
    elif isinstance(value, list | tuple):
        for i, entry in enumerate(value):
            yield from _faults(next(iter(typing.get_args(kind)), None), entry, f"{prefix}{i}.")
    elif isinstance(value, Mapping):
        for name, entry in value.items():
            yield from _faults(None, entry, f"{prefix}{name}.")
    elif isinstance(value, float) and not math.isfinite(value):
        yield f"{key}={value} is not valid: input should be a finite number"
    elif isinstance(value, bool) and kind not in (bool, bool | None, None, Any):
        yield f"{key}={str(value).lower()} is not valid: this key takes no boolean"


def _record_of(kind: Any) -> Any:
    """Return the dataclass that a type is, or that it makes optional, or else None."""
    if isinstance(kind, types.UnionType) and typing.get_args(kind)[1:] == (types.NoneType,):
        kind = typing.get_args(kind)[0]
    return kind if dataclasses.is_dataclass(kind) else None
