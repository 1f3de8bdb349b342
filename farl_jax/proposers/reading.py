"""Parses an LLM's reply into proposals or suggestions. The reply may be bare JSON, or a chat message around it."""

import json
import re
from typing import Any, TypeVar

import pydantic

from farl_jax.designs.design import RAW_OBSERVATION
from farl_jax.errors import UserError
from farl_jax.programs.contract import ProgramError
from farl_jax.programs.replies import defined_functions, extract_program, without_thoughts
from farl_jax.proposers.diagnosis_request import DiagnosisRequest, Suggestion
from farl_jax.proposers.reply_schemas import Form, Revision, WrittenDesign, WrittenHypothesis, design_form
from farl_jax.proposers.request import Proposal, Request
from farl_jax.runs.entries import Refusal

Filled = TypeVar("Filled", bound=Form)
# At most this many positions in a reply are tried as the start of a JSON object.
_MAX_JSON_STARTS = 100


def parse_proposals(reply: str, request: Request) -> list[tuple[int, Proposal | Refusal]]:
    """Return a reply's proposals and refusals, each with the number of the request that it says it answers, or 0.

    Variants come after all designs. A reply without usable JSON is searched for a single program instead. If that fails
    too, a `UserError` is raised.
    """
    learner = request.learners[0].name
    try:
        items = _items(reply, "designs", design_form(request))
    except UserError as fault:
        try:
            source = extract_program(reply)
        except ProgramError as error:
            raise UserError(f"{fault}, and {error}") from None
        return [(0, Proposal(source, learner, source if "observe" in defined_functions(source) else RAW_OBSERVATION))]
    if not items:
        raise UserError("the reply holds no design")
    designs = [(getattr(x, "request", 0), x if isinstance(x, Refusal) else x.proposal(learner)) for x in items]
    full = [item for item in items if isinstance(item, WrittenDesign)]
    return [*designs, *((item.request, variant) for item in full for variant in item.further_proposals())]


def parse_revisions(reply: str) -> list[Revision | Refusal]:
    """Return the revisions in the reply to a look before training, with a refusal in place of each malformed one."""
    return _items(reply, "revisions", Revision)


def parse_suggestions(reply: str, inquiry: DiagnosisRequest) -> list[Suggestion | Refusal]:
    """Return the suggestions in a reply, with a refusal in place of each malformed one."""
    items = _items(reply, "hypotheses", WrittenHypothesis)
    return [item if isinstance(item, Refusal) else item.suggestion(inquiry) for item in items]


def validate_form(form: type[Filled], data: Any) -> Filled:
    """Validate JSON data against a schema and return the model, or raise a `UserError` that names the first fault."""
    try:
        return form.model_validate(data)
    except pydantic.ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"]))
        raise UserError(f"the reply does not follow the schema at `{location}`: {first_error['msg']}") from None


def find_json(reply: str, key: str) -> dict[str, Any]:
    """Return the last JSON object in the reply that has this key, or raise a `UserError` if there is none."""
    # `strict=False` accepts a literal line break inside a string.
    text, decoder = without_thoughts(reply), json.JSONDecoder(strict=False)
    last_match, fault, end = None, "", 0
    for start in list(re.finditer(r'\{\s*"', text))[:_MAX_JSON_STARTS]:
        if start.start() >= end:
            try:
                data, end = decoder.raw_decode(text, start.start())
                last_match = data if key in data else last_match
            except (ValueError, RecursionError) as error:
                fault = fault or f"the reply's JSON is not valid ({error})"
    if last_match is None:
        raise UserError(fault or f"the reply holds no JSON object with `{key}`")
    try:
        json.dumps(last_match, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise UserError("the reply's JSON contains an unpaired Unicode surrogate") from None
    return last_match


def _items(reply: str, key: str, form: type[Filled]) -> list[Filled | Refusal]:
    """Validate each item of the reply's list `key`. An invalid one becomes a refusal, unless all are, which raises."""
    if not isinstance(listed := find_json(reply, key)[key], list):
        raise UserError(f"the reply's `{key}` is not a list")
    items: list[Filled | Refusal] = []
    for data in listed:
        try:
            items.append(validate_form(form, data))
        except UserError as error:
            items.append(Refusal(str(error)))
    if items and all(isinstance(item, Refusal) for item in items):
        raise UserError(next(item.cause for item in items if isinstance(item, Refusal)))
    return items
