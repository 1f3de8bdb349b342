"""Renders requests and inquiries as prompts, from the templates beside this file."""

import functools
import json
import re
from collections.abc import Sequence
from typing import Any

import jinja2
import numpy as np
import pydantic

from farl_jax.learners.off_policy import max_updates
from farl_jax.learners.settings import tunable_settings
from farl_jax.programs import contract
from farl_jax.programs.source import MODULES
from farl_jax.proposers.coordinates import contrasts, coordinate_name, responsiveness
from farl_jax.proposers.diagnosis_request import DiagnosisRequest
from farl_jax.proposers.request import Evidence, Request
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.interface import Field, Interface

MOST_PROMPT = 120_000  # characters after the system prompt, however long the run
LEADERS = 12  # rows of the table of results
_CONTRASTS = 6


def system_prompt(evidence: Evidence, plain: bool = False) -> str:
    """The contract, the task and what sensing found: the same for every call of a run."""
    description, probe, sensed = evidence.description, evidence.probe, evidence.sensed
    fields = field_table(description.interface, probe, sensed)
    task = {"description": description, "probe": probe, "sensed": sensed, "fields": fields}
    return render("system.md", **task, contract=contract, modules=MODULES, plain=plain)


def field_table(interface: Interface, probe: Episodes, sensed: Episodes | None = None) -> list[list[str]]:
    """The heading, and a row for each field."""
    shares, ranges = responsiveness(probe, interface), {"Range under random actions": probe}
    if sensed:
        ranges["Under the explorer"] = sensed
    rows = [["Field", "Shape", "Read from", "Meaning", *ranges, "Share of its change that actions explain"]]
    for field in interface.fields:
        where = _where(field) + (f" * {field.scale:g}" if field.scale != 1 else "")
        notes = [f"int32 codes {field.categories}"] * bool(field.categories) + ["for rewards only"] * field.reward_only
        spreads = [_spread(field, episodes) for episodes in ranges.values()]
        share = shares[np.ravel(field.index)].max()
        rows.append([field.name, str(field.shape), where, "; ".join([field.doc, *notes]), *spreads, f"{share:.2f}"])
    return rows


def request_prompt(request: Request, together: Sequence[Request] = ()) -> str:
    """Requests that go out `together` cannot see each other's answers, so twins among them get a leaning each."""
    asked = (request.operator, request.parents, request.observation)
    twins = [other for other in together if (other.operator, other.parents, other.observation) == asked]
    leans = len(twins) > 1 and request.diverse and not (request.plain or request.repair)
    place = twins.index(request) if leans else None
    return render("request.md", request=request, place=place, **_evidence(request.evidence))


def inquiry_prompt(inquiry: DiagnosisRequest) -> str:
    return render("inquiry.md", inquiry=inquiry, **_evidence(inquiry.evidence))


def _evidence(evidence: Evidence) -> dict[str, Any]:
    found = contrasts(evidence.recent[0], _CONTRASTS) if evidence.recent else []
    named = [(coordinate_name(evidence.description.interface, contrast.coordinate), contrast) for contrast in found]
    return {"evidence": evidence, "leaders": evidence.entries[:LEADERS], "contrasts": named}


def _where(field: Field) -> str:
    index = np.ravel(field.index)
    if len(index) == 1:
        return f"obs[{index[0]}]"
    stride = index[1] - index[0]
    if stride < 1 or np.any(np.diff(index) != stride):
        return "scattered entries of the vector"
    return f"obs[{index[0]}:{index[-1] + 1}{f':{stride}' if stride > 1 else ''}]"


def _spread(field: Field, probe: Episodes) -> str:
    values = field.read(probe.next_obs)
    return f"{values.min():.3g} to {values.max():.3g}"


def _clip(text: str, room: int) -> str:
    return text if len(text) <= room else f"{text[:room]}\n[{len(text) - room} more characters are left out]\n"


def _fenced(source: str) -> str:
    """The fence is longer than any that the source holds."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", source))])
    return f"{fence}python\n{source.strip()}\n{fence}"


def _schema(form: type[pydantic.BaseModel]) -> str:
    """Without the titles and docstrings, which only repeat the names or address this package's readers."""

    def bare(entries: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in entries.items() if key not in ("title", "description")}

    return json.dumps(json.loads(json.dumps(form.model_json_schema()), object_hook=bare), separators=(",", ":"))


def render(name: str, **values: Any) -> str:
    return _templates().get_template(f"{name}.jinja").render(**values)


@functools.cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("farl_jax.proposers", "prompts")
    templates = jinja2.Environment(
        loader=loader, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters["num"] = lambda value: "-" if value is None else f"{value:.3g}"
    templates.filters["max_updates"] = max_updates
    templates.filters["repr"] = repr
    templates.filters["entry"] = dict.get
    templates.filters["settings"] = tunable_settings
    templates.filters |= {"clip": _clip, "fenced": _fenced, "schema": _schema}
    return templates
