"""Renders a request as a prompt, from the templates beside this file."""

import dataclasses
import functools
from typing import Any

import jinja2
import numpy as np

from farl_jax.learners.settings import tunable
from farl_jax.programs import contract
from farl_jax.programs.source import MODULES
from farl_jax.proposers.request import Request
from farl_jax.runs.entries import Episodes
from farl_jax.tasks.interface import Field

LEADERS = 12  # rows of the table of results, so that a prompt does not grow with the run


def system_prompt(request: Request) -> str:
    """The contract, the task and its probe: the same for every request of a run."""
    brief, probe = request.evidence.brief, request.evidence.probe
    learners = {
        learner.name: {name: value for name, value in dataclasses.asdict(learner).items() if name in tunable(learner)}
        for learner in request.learners
    }
    fields = [(field, _where(field), _spread(field, probe)) for field in brief.interface.fields]
    return _render(
        "system",
        brief=brief,
        probe=probe,
        fields=fields,
        learners=learners,
        contract=contract,
        modules=MODULES,
    )


def user_prompt(request: Request) -> str:
    return _render("request", request=request, leaders=request.evidence.entries[:LEADERS], tunable=tunable)


def _where(field: Field) -> str:
    index = np.ravel(field.index)
    if len(index) == 1:
        return f"obs[{index[0]}]"
    stride = index[1] - index[0]
    if stride < 1 or np.any(np.diff(index) != stride):
        return "scattered entries of the vector"
    return f"obs[{index[0]}:{index[-1] + 1}{f':{stride}' if stride > 1 else ''}]"


def _spread(field: Field, probe: Episodes) -> tuple[float, float]:
    values = field.read(probe.next_obs)
    return values.min(), values.max()


def _render(name: str, **values: Any) -> str:
    return _templates().get_template(f"{name}.md.jinja").render(**values)


@functools.cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("farl_jax.proposers", "prompts")
    templates = jinja2.Environment(
        loader=loader, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters["num"] = lambda value: "-" if value is None else f"{value:.3g}"
    templates.filters["entry"] = dict.get
    return templates
