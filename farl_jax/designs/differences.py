"""Compares the settings of two designs, for the prompts' table of results and the report's lineage."""

from typing import Any

from farl_jax.designs.design import Design
from farl_jax.learners.settings import tunable_settings


def changed_settings(old: Design, new: Design) -> list[tuple[str, Any, Any]]:
    """Return the (name, old value, new value) of each setting that differs, sorted by name.

    A value that one design lacks is None. If their learners differ, only the settings that both have are compared.
    """
    before, after = _settings(old), _settings(new)
    names = before.keys() & after.keys() if old.learner.name != new.learner.name else before.keys() | after.keys()
    return [(name, before.get(name), after.get(name)) for name in sorted(names) if before.get(name) != after.get(name)]


def _settings(design: Design) -> dict[str, Any]:
    """Return a design's learner, hyperparameters, exploration, relay and term weights as one flat dict."""
    aids = {"exploration": design.exploration.profile, "relay": design.relay and design.relay.milestone}
    hyperparameters = design.learner.hyperparameters() | tunable_settings(design.learner)
    weights = {f"weight of {name}": value for name, value in design.weights.items()}
    return {"learner": design.learner.name, **hyperparameters, **aids, **weights}
