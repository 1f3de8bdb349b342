"""Renders the prompts for design and diagnosis requests, from the Jinja templates in the folder `prompts`."""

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
from farl_jax.programs.source import ALLOWED_MODULES
from farl_jax.proposers.coordinates import contrasts, coordinate_name, responsiveness
from farl_jax.proposers.diagnosis_request import DiagnosisRequest
from farl_jax.proposers.request import Evidence, Proposal, Request
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.interface import Field, Interface
from farl_jax.tasks.metrics import limits_text

# The templates clip their parts so that a prompt, without the system prompt, stays under this many characters.
MAX_PROMPT_CHARACTERS = 120_000
# The number of best designs in a prompt's table of results.
LEADERS = 12
# The number of observation coordinates for which a prompt compares better and worse episodes.
_CONTRASTS_SHOWN = 6


def system_prompt(evidence: Evidence, plain: bool = False) -> str:
    """Return the system prompt, which is the same for every call of a run.

    It holds the rules for programs, the task's description, and what the probe and the explorer found.
    """
    description, probe, sensed = evidence.description, evidence.probe, evidence.sensed
    fields = field_table(description.interface, probe, sensed)
    task = {"description": description, "probe": probe, "sensed": sensed, "fields": fields}
    return render("system.md", **task, contract=contract, modules=ALLOWED_MODULES, plain=plain)


def field_table(interface: Interface, probe: Episodes, sensed: Episodes | None = None) -> list[list[str]]:
    """Return a table of the observation's fields as rows of text, with the heading first.

    The ranges of values come from the `probe` and, if given, from the explorer's episodes `sensed`.
    """
    shares, episodes_by_heading = responsiveness(probe, interface), {"Range under random actions": probe}
    if sensed:
        episodes_by_heading["Under the explorer"] = sensed
    rows = [
        ["Field", "Shape", "Read from", "Meaning", *episodes_by_heading, "Share of its change that actions explain"]
    ]
    for field in interface.fields:
        location = _index_text(field) + (f" * {field.scale:g}" if field.scale != 1 else "")
        notes = [f"int32 codes {field.categories}"] * bool(field.categories) + ["for rewards only"] * field.reward_only
        range_texts = [_range_text(field, episodes) for episodes in episodes_by_heading.values()]
        share = shares[np.ravel(field.index)].max()
        rows.append(
            [field.name, str(field.shape), location, "; ".join([field.doc, *notes]), *range_texts, f"{share:.2f}"]
        )
    return rows


def request_prompt(request: Request, together: Sequence[Request] = (), written: Sequence[Proposal] = ()) -> str:
    """Return the prompt for a design request, where `together` holds all the requests that are sent with it.

    Requests that are sent together cannot see each other's answers. If several ask for the same thing, each one's
    position among them selects a different sort of design for it to favour (`LEANINGS` in operators.md.jinja).

    If earlier replies to the request have `written` some of its designs, the prompt shows them and asks for the rest.
    """
    signature = (request.operator, request.parents, request.observation)
    identical = [other for other in together if (other.operator, other.parents, other.observation) == signature]
    needs_leaning = len(identical) > 1 and request.diverse and not (request.plain or request.repair)
    position = identical.index(request) if needs_leaning else None
    return render(
        "request.md", request=request, place=position, written=written, **_evidence_variables(request.evidence)
    )


def diagnosis_prompt(inquiry: DiagnosisRequest) -> str:
    """Return the prompt for a diagnosis request."""
    return render("inquiry.md", inquiry=inquiry, **_evidence_variables(inquiry.evidence))


def _evidence_variables(evidence: Evidence) -> dict[str, Any]:
    strongest = contrasts(evidence.recent[0], _CONTRASTS_SHOWN) if evidence.recent else []
    named = [(coordinate_name(evidence.description.interface, contrast.coordinate), contrast) for contrast in strongest]
    return {"evidence": evidence, "leaders": evidence.entries[:LEADERS], "contrasts": named}


def _index_text(field: Field) -> str:
    """Describe where a field lies in the raw observation, such as `obs[3:6]`."""
    index = np.ravel(field.index)
    if len(index) == 1:
        return f"obs[{index[0]}]"
    stride = index[1] - index[0]
    if stride < 1 or np.any(np.diff(index) != stride):
        return "scattered entries of the vector"
    return f"obs[{index[0]}:{index[-1] + 1}{f':{stride}' if stride > 1 else ''}]"


def _range_text(field: Field, episodes: Episodes) -> str:
    values = field.read(episodes.next_obs)
    return f"{values.min():.3g} to {values.max():.3g}"


def _clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}\n[{len(text) - limit} more characters are left out]\n"


def _fenced(source: str) -> str:
    """Wrap source in a Markdown code block, whose fence is longer than any run of backticks in the source."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", source))])
    return f"{fence}python\n{source.strip()}\n{fence}"


def _schema(form: type[pydantic.BaseModel]) -> str:
    """Return compact JSON schema text, without the titles and docstrings, which tell an LLM nothing useful."""

    def without_docs(entries: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in entries.items() if key not in ("title", "description")}

    return json.dumps(json.loads(json.dumps(form.model_json_schema()), object_hook=without_docs), separators=(",", ":"))


def render(name: str, **values: Any) -> str:
    """Render the template `prompts/NAME.jinja` with these variables."""
    return _templates().get_template(f"{name}.jinja").render(**values)


@functools.cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("farl_jax.proposers", "prompts")
    templates = jinja2.Environment(
        loader=loader, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters["num"] = lambda value: "-" if value is None else f"{value:.3g}"
    templates.filters["max_updates"] = max_updates
    templates.filters["limits"] = limits_text
    templates.filters["repr"] = repr
    templates.filters["entry"] = dict.get
    templates.filters["settings"] = tunable_settings
    templates.filters |= {"clip": _clip, "fenced": _fenced, "schema": _schema}
    return templates
