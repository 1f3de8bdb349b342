"""Refers to a user's Python objects by text, so that a command can name them and a run can store them."""

import dataclasses
import pkgutil
import sys
from collections.abc import Mapping
from typing import Any

from flax.core import FrozenDict
from pydantic import PydanticSchemaGenerationError

from farl_jax.errors import UserError
from farl_jax.records import validated

# The objects that this process has written a reference to. One that is defined inside a function cannot be imported.
_KNOWN: dict[str, Any] = {}


def is_reference(name: Any) -> bool:
    """Tell whether `name` has the form `package.module:Name`."""
    return isinstance(name, str) and ":" in name


def reference_to(value: Any) -> str:
    """Return the `package.module:Name` of a class or a function."""
    reference = f"{value.__module__}:{value.__qualname__}"
    _KNOWN[reference] = value
    return reference


def resolve(reference: str) -> Any:
    """Import and return the object that `package.module:Name` names."""
    if reference in _KNOWN:
        return _KNOWN[reference]
    try:
        return pkgutil.resolve_name(reference)
    except Exception as error:  # The user's module may raise anything while it is imported.
        advice = "Install its package, or add its folder to PYTHONPATH."
        if reference.startswith("__main__:") or "<locals>" in reference:
            advice = "It was defined in a script, a notebook or a function; move it to a module that can be imported."
        raise UserError(f"cannot import {reference} ({type(error).__name__}: {error}). {advice}") from error


def instantiate(given: Any, arguments: Mapping[str, Any], key: str, methods: tuple[str, ...]) -> Any:
    """Return the object that a user gave for one of the extension points.

    Args:
        given: An object, a class, or the `package.module:Name` of either.
        arguments: Arguments for a class, or changes to the fields of an object that is a dataclass.
        key: The key under which the object was given, for error messages.
        methods: The methods that the object must have.
    """
    if isinstance(given, str) and not is_reference(given):
        raise UserError(f"{key}={given} must have the form package.module:Name")
    value = resolve(given) if isinstance(given, str) else given
    kind = value if isinstance(value, type) else type(value)
    if missing := [name for name in methods if not callable(getattr(value, name, None))]:
        raise UserError(f"{key}={reference_to(kind)} has no method `{missing[0]}`; see docs/extending.md")
    if value is not kind and not arguments:
        return value
    obstacle = "is not a dataclass"
    if dataclasses.is_dataclass(kind):
        try:
            return validated(kind, ({} if value is kind else field_values(value)) | dict(arguments), f"{key}.")
        except PydanticSchemaGenerationError:
            obstacle = "has a field, such as a Flax module, whose type cannot be checked"
    if arguments:
        raise UserError(f"{key}.{next(iter(arguments))} cannot be set, because {kind.__name__} {obstacle}")
    try:
        return kind()
    except TypeError as error:
        raise UserError(f"{key}={reference_to(kind)} cannot be made without arguments: {error}") from error


def field_values(value: Any) -> dict[str, Any]:
    """Return the arguments that would rebuild a dataclass. Any other object has none."""
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    return {field.name: getattr(value, field.name) for field in fields if field.init}


def to_json(value: Any) -> Any:
    """Describe a value in JSON. Dataclasses, which include Flax modules, and functions go by their references."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return list(map(to_json, value))
    if isinstance(value, Mapping):
        return {name: to_json(entry) for name, entry in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        defaults = {field.name: field.default for field in dataclasses.fields(value)}
        # A Flax module's `parent` only says where it is being used.
        changed = {k: v for k, v in field_values(value).items() if v is not defaults[k] and k != "parent"}
        return {"$class": reference_to(type(value)), "fields": to_json(changed)}
    if (name := getattr(value, "__qualname__", "<>")).isidentifier() and (
        getattr(sys.modules.get(value.__module__), name, None) is value
    ):
        return {"$object": reference_to(value)}
    raise UserError(
        f"a run cannot store {value!r:.100}; use numbers, text, lists, dataclasses, or functions that are defined "
        "at the top level of a module"
    )


def from_json(data: Any) -> Any:
    """Rebuild the value that `to_json` described. Lists and dicts are frozen, so that the result can be hashed."""
    if isinstance(data, list):
        return tuple(map(from_json, data))
    if not isinstance(data, Mapping):
        return data
    if "$object" in data:
        return resolve(data["$object"])
    if "$class" not in data:
        return FrozenDict({name: from_json(entry) for name, entry in data.items()})
    if not dataclasses.is_dataclass(kind := resolve(data["$class"])):
        raise UserError(f"{data['$class']} is not a dataclass")
    return kind(**from_json(data["fields"]))  # type: ignore[operator]
