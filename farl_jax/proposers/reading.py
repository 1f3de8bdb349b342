"""From an LLM's reply, which may be bare JSON or a chat message around it, to proposals and suggestions."""

import json
import re
from typing import Any, TypeVar

import pydantic

from farl_jax.designs.design import RAW_OBSERVATION
from farl_jax.errors import UserError
from farl_jax.programs.contract import ProgramError
from farl_jax.programs.replies import defined, extract_program, without_thoughts
from farl_jax.proposers.diagnosis_request import DiagnosisRequest, Suggestion
from farl_jax.proposers.reply_schemas import Form, WrittenHypothesis, design_form
from farl_jax.proposers.request import Proposal, Request
from farl_jax.runs.entries import Refusal

Filled = TypeVar("Filled", bound=Form)
_MOST_OBJECTS = 100  # starts of a JSON object that are tried


def proposals_in(reply: str, request: Request) -> list[Proposal | Refusal]:
    """A reply with no JSON may still hold one program."""
    learner = request.learners[0].name
    try:
        items = _items(reply, "designs", design_form(request))
    except UserError as fault:
        try:
            source = extract_program(reply)
        except ProgramError as error:
            raise UserError(f"{fault}, and {error}") from None
        return [Proposal(source, learner, source if "observe" in defined(source) else RAW_OBSERVATION)]
    if not items:
        raise UserError("the reply holds no design")
    return [item if isinstance(item, Refusal) else item.proposal(learner) for item in items]


def suggestions_in(reply: str, inquiry: DiagnosisRequest) -> list[Suggestion | Refusal]:
    items = _items(reply, "hypotheses", WrittenHypothesis)
    return [item if isinstance(item, Refusal) else item.suggestion(inquiry) for item in items]


def filled(form: type[Filled], data: Any) -> Filled:
    try:
        return form.model_validate(data)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise UserError(f"the reply does not follow the schema at `{place}`: {first['msg']}") from None


def json_in(reply: str, key: str) -> dict[str, Any]:
    """The last JSON object that has this key."""
    text, decoder = without_thoughts(reply), json.JSONDecoder(strict=False)  # a string may hold a real line break
    found, fault, end = None, "", 0
    for start in list(re.finditer(r'\{\s*"', text))[:_MOST_OBJECTS]:
        if start.start() >= end:
            try:
                data, end = decoder.raw_decode(text, start.start())
                found = data if key in data else found
            except (ValueError, RecursionError) as error:
                fault = fault or f"the reply's JSON is not valid ({error})"
    if found is None:
        raise UserError(fault or f"the reply holds no JSON object with `{key}`")
    try:
        json.dumps(found, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise UserError("the reply's JSON escapes half of a character") from None
    return found


def _items(reply: str, key: str, form: type[Filled]) -> list[Filled | Refusal]:
    """An item at fault spoils no other."""
    if not isinstance(listed := json_in(reply, key)[key], list):
        raise UserError(f"the reply's `{key}` is not a list")
    items: list[Filled | Refusal] = []
    for data in listed:
        try:
            items.append(filled(form, data))
        except UserError as error:
            items.append(Refusal(str(error)))
    if items and all(isinstance(item, Refusal) for item in items):
        raise UserError(next(item.cause for item in items if isinstance(item, Refusal)))
    return items
