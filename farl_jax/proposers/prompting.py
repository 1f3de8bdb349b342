"""Renders the prompts for design and diagnosis requests, from the Jinja templates in the folder `prompts`."""

import functools
import json
import re
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

import jinja2
import pydantic
import scipy.stats

from farl_jax.learners.off_policy import max_updates
from farl_jax.learners.settings import tunable_settings
from farl_jax.programs import contract
from farl_jax.programs.source import ALLOWED_MODULES
from farl_jax.proposers.diagnosis_request import DiagnosisRequest
from farl_jax.proposers.examiner import Examiner, Picture
from farl_jax.proposers.field_table import field_table
from farl_jax.proposers.history import history
from farl_jax.proposers.previews import Preview
from farl_jax.proposers.request import Evidence, Operator, Proposal, Request
from farl_jax.proposers.studies import Study, pictures, study
from farl_jax.proposers.time_series import first_steps
from farl_jax.runs.entries import Entry
from farl_jax.tasks.metrics import limits_text

# The templates clip their parts so that a prompt, without the system prompt, stays under this many characters.
MAX_PROMPT_CHARACTERS = 180_000
PREVIEWS_PER_CALL = 16


class Prompt(NamedTuple):
    """The text of a question, and the images that go with it."""

    text: str
    pictures: tuple[Picture, ...] = ()


def system_prompt(evidence: Evidence, plain: bool = False) -> str:
    """Return the system prompt, which is the same for every call of a run.

    It holds the rules for programs, the task's description, and what the probe and the explorer found.
    """
    description, probe, sensed = evidence.description, evidence.probe, evidence.sensed
    fields = field_table(description.interface, probe, sensed, with_starts=True)
    task = {"description": description, "probe": probe, "sensed": sensed, "fields": fields}
    task |= {"first_steps": first_steps(probe.first(0), description.interface)}
    task |= {"training_steps": evidence.training_steps, "populations": evidence.populations}
    return render("system.md", **task, contract=contract, modules=ALLOWED_MODULES, plain=plain)


def design_prompt(
    group: Sequence[Request],
    beside: Sequence[Request] = (),
    written: Sequence[Sequence[Proposal]] = (),
    examiner: Examiner | None = None,
) -> Prompt:
    """Return the prompt for requests for designs that share a call.

    Calls that are sent together cannot see each other's answers. `beside` has the first request of each. If several ask
    for the same thing, each one's position among them selects a different sort of design for it to favour (`LEANINGS`
    in operators.md.jinja).

    If earlier replies have `written` some of each request's designs, the prompt shows them and asks for the rest.
    """
    request, evidence = group[0], group[0].evidence
    signature = (request.operator, request.parents, request.observation)
    identical = [other for other in beside if (other.operator, other.parents, other.observation) == signature]
    is_full = not (request.plain or request.repair)
    parents = list({parent.design.id: parent for each in group for parent in each.parents[:4]}.values())
    # A request for fresh designs has no parent, and is shown the leader instead.
    shown = parents or (evidence.entries[:1] if is_full else [])
    shown = _with_best_from_scratch(evidence, shown) if is_full else shown
    losers = _latest_loser(evidence, shown) if is_full else []
    studies = _studies([*shown, *losers], evidence, examiner if is_full else None)
    counts = [each.count - len(own) for each, own in zip(group, written or [()] * len(group), strict=True)]
    text = render(
        "request.md",
        request=request,
        asks=[(number, group[number - 1], count) for number, count in enumerate(counts, 1) if count > 0],
        is_shared=len(group) > 1,
        place=identical.index(request) if len(identical) > 1 and request.diverse and is_full else None,
        written=[proposal for own in written for proposal in own],
        shown=shown,
        losers=losers,
        parents=len(parents),
        studies=studies,
        evidence=evidence,
        history=history(evidence),
    )
    return Prompt(text, _pictures(list(studies.values())[:1], examiner, frames=True, curves=True))


def inquiry_prompt(inquiry: DiagnosisRequest, examiner: Examiner | None = None) -> Prompt:
    """Return the prompt for a diagnosis request.

    The planner sees what the policies did, the diagnosis what they were paid and how they learned, and the critic both.
    """
    evidence, sees_behaviour, sees_training = inquiry.evidence, inquiry.role != "diagnosis", inquiry.role != "planner"
    studies = _studies([report.entry for report in inquiry.reports], evidence, examiner)
    views = {"sees_behaviour": sees_behaviour, "sees_training": sees_training}
    text = render("inquiry.md", inquiry=inquiry, evidence=evidence, history=history(evidence), studies=studies, **views)
    return Prompt(text, _pictures(list(studies.values())[:2], examiner, sees_behaviour, sees_training))


def look_prompt(previews: Sequence[Preview]) -> Prompt:
    """Return the prompt that shows what stored episodes say of new rewards, and invites their revision."""
    return Prompt(render("look.md", previews=previews))


def _with_best_from_scratch(evidence: Evidence, shown: list[Entry]) -> list[Entry]:
    """Add the best design that trained from scratch, if the first one `shown` did not. Only such a design can win."""
    best = next((entry for entry in evidence.entries if not entry.inherited), None)
    if best and shown and shown[0].inherited and best.design.id not in {entry.design.id for entry in shown}:
        return [*shown, best]
    return shown


def _latest_loser(evidence: Evidence, shown: Sequence[Entry]) -> list[Entry]:
    """Return a list with the best design that the last wave wrote from a parent and that is not `shown`, if any."""
    last, known = max((e.wave for e in evidence.history), default=0), {entry.design.id for entry in shown}
    written = [e for e in evidence.entries if e.wave == last and e.origin.operator in get_args(Operator)]
    return [entry for entry in written if entry.origin.parents and entry.design.id not in known][:1]


def _studies(entries: Sequence[Entry], evidence: Evidence, examiner: Examiner | None) -> dict[str, Study]:
    """Return the study of each entry that can have one, by its design's id."""
    studies = [study(entry, evidence, examiner) for entry in entries] if examiner else []
    return {each.entry.design.id: each for each in studies if each}


def _pictures(studies: Sequence[Study], examiner: Examiner | None, frames: bool, curves: bool) -> tuple[Picture, ...]:
    return tuple(picture for each in studies if examiner for picture in pictures(each, examiner, frames, curves))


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
    templates.filters["outcome"] = lambda value: "-" if value is None else f"{value:.4g}"
    templates.filters["percent"] = lambda share: "-" if share is None else f"{100 * share:.3g}%"
    templates.filters["standard_error"] = lambda values: scipy.stats.sem(values) if values[1:] else None
    templates.filters["cell"] = lambda text, width: textwrap.shorten(text.replace("|", "/"), width, placeholder=" ...")
    templates.filters["max_updates"] = max_updates
    templates.filters["limits"] = limits_text
    templates.filters["repr"] = repr
    templates.filters["entry"] = dict.get
    templates.filters["settings"] = tunable_settings
    templates.filters |= {"clip": _clip, "fenced": _fenced, "schema": _schema}
    return templates
