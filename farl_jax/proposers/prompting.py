"""Renders requests and inquiries as prompts, from the templates beside this file."""

import functools
from typing import Any

import jinja2
import numpy as np

from farl_jax.learners.settings import settings_of
from farl_jax.programs import contract
from farl_jax.programs.source import MODULES
from farl_jax.proposers.coordinates import contrasts, coordinate_name, responsiveness
from farl_jax.proposers.inquiry import Inquiry
from farl_jax.proposers.request import Evidence, Request
from farl_jax.runs.entries import Episodes
from farl_jax.tasks.interface import Field

LEADERS = 12  # rows of the table of results, so that a prompt does not grow with the run
_CONTRASTS = 6


def system_prompt(evidence: Evidence) -> str:
    """The contract, the task and what sensing found: the same for every call of a run."""
    brief, probe, sensed = evidence.brief, evidence.probe, evidence.sensed
    shares = responsiveness(probe, brief.interface)
    fields = [
        (
            field,
            _where(field),
            _spread(field, probe),
            sensed and _spread(field, sensed),
            shares[np.ravel(field.index)].max(),
        )
        for field in brief.interface.fields
    ]
    return _render("system", brief=brief, probe=probe, sensed=sensed, fields=fields, contract=contract, modules=MODULES)


def request_prompt(request: Request) -> str:
    return _render("request", request=request, **_evidence(request.evidence))


def inquiry_prompt(inquiry: Inquiry) -> str:
    return _render("inquiry", inquiry=inquiry, **_evidence(inquiry.evidence))


def _evidence(evidence: Evidence) -> dict[str, Any]:
    found = contrasts(evidence.recent[0], _CONTRASTS) if evidence.recent else []
    named = [(coordinate_name(evidence.brief.interface, contrast.coordinate), contrast) for contrast in found]
    return {"evidence": evidence, "leaders": evidence.entries[:LEADERS], "contrasts": named}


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
    templates.filters["settings"] = settings_of
    return templates
