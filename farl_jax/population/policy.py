"""A trained policy."""

from typing import Any, NamedTuple

from farl_jax.learners.moments import Moments


class Policy(NamedTuple):
    """An actor's parameters and the statistics that scale its input."""

    actor: Any
    moments: Moments
