"""Carries an error from a host callback to the Python code that waits for the callback's results.

JAX does not define what happens if a callback raises. So a callback reports its error here and returns NaN.
"""

import contextlib
import warnings
from collections.abc import Iterator

import jax

_reported: list[list[Exception]] = []  # The errors of each open `raise_host_errors`, with the innermost last.


@contextlib.contextmanager
def raise_host_errors() -> Iterator[None]:
    """As a context or a decorator, raise the first error that a callback reports, not one that its NaN causes."""
    errors: list[Exception] = []
    _reported.append(errors)
    try:
        yield
        jax.effects_barrier()
    except Exception:
        if not errors:
            raise
    finally:
        _reported[:] = [other for other in _reported if other is not errors]
    if errors:
        raise errors[0]


def report_host_error(error: Exception) -> None:
    """Pass an error to `raise_host_errors`. Outside that, as in a user's own jitted loop, it becomes a warning."""
    if innermost := _reported[-1:]:
        innermost[0].append(error)
    else:
        warnings.warn(str(error), stacklevel=2)


def host_error_is_pending() -> bool:
    """Tell whether an error is waiting to be raised, in which case further work would be wasted."""
    return any(_reported)
