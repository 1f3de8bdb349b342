"""Infers what kind of quantity a field holds, such as a point or a velocity, where the task does not declare it."""

import re

import numpy as np

from farl_jax.tasks.interface import Field, Kind

_VELOCITY_NAME = re.compile(r"veloc|speed|spin|omega|(^|_)(q?vel|rate|dot|v[xyz]?)(_|$)")
_VELOCITY_UNIT = re.compile(r"/ ?s\b|/ ?step|per (second|step)")
_ROTATION = re.compile(r"angular|spin|omega|turn|\brad")
_ANGLE = re.compile(r"angle|heading|bearing|theta|yaw|pitch|roll|\brad\b|radian")
_SINE_OR_COSINE = re.compile(r"(^|[\W_])(sin|cos|sine|cosine)([\W_]|$)")
_NOT_A_PLACE = re.compile(r"force|torque|accel|colou?r|sensor|action|noise")


def kind_of(field: Field, values: np.ndarray) -> Kind:
    """Return a field's declared kind, or else infer one from its name, its doc and its `values` [steps, size]."""
    if field.kind or field.categories:
        return field.kind or "category"
    name, text, size = field.name.lower(), f"{field.name} {field.doc}".lower(), values.shape[1]
    whole = np.array_equal(values, values.round())
    if _VELOCITY_NAME.search(name) or _VELOCITY_UNIT.search(text):
        return "angular_velocity" if _ROTATION.search(text) else "velocity"
    if size > 1 and not whole and np.allclose(np.linalg.norm(values, axis=1), 1, atol=1e-3):
        return "direction"
    # Whole numbers are a point on a grid, unless they are flags.
    if whole and (size not in (2, 3) or np.isin(values, (0, 1)).all()):
        return "count"
    if _ANGLE.search(text) and not _SINE_OR_COSINE.search(text):
        return "angle"
    return "point" if size in (2, 3) and not _NOT_A_PLACE.search(name) else "level"
