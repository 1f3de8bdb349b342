"""The proposer that asks an LLM: it renders each request as a prompt, sends it, and parses the reply."""

from collections.abc import Callable, Sequence
from typing import Any

from farl_jax.errors import UserError
from farl_jax.proposers.diagnosis_request import DiagnosisRequest, Suggestion
from farl_jax.proposers.prompting import diagnosis_prompt, render, request_prompt, system_prompt
from farl_jax.proposers.providers.client import LlmClient
from farl_jax.proposers.providers.provider import CUT_OFF, DECLINED, FINISHED, Question
from farl_jax.proposers.providers.replay import UNRECORDED
from farl_jax.proposers.reading import parse_proposals, parse_suggestions
from farl_jax.proposers.reply_schemas import WrittenHypothesis, design_form, list_form
from farl_jax.proposers.request import Proposal, Request
from farl_jax.runs.entries import Call, Refusal

# The stop reasons after which asking again cannot help, each with the message that its refusal gets.
_FINAL_STOP_REASONS = {
    DECLINED: "the model declined the request",
    "model_context_window_exceeded": "the prompt and its reply do not fit the model's context",
    UNRECORDED: "the recording has no reply to this request; replay needs the recorded run's task, seed and budget",
}


class LlmProposer:
    """A `Proposer` that makes one LLM call per request, and more if the reply cannot be parsed."""

    def __init__(self, client: LlmClient) -> None:
        self._client, self.repairs = client, client.settings.repairs

    def propose(self, requests: Sequence[Request]) -> list[list[Proposal | Refusal]]:
        questions = [
            _question(
                "repair" if r.repair else r.operator,
                r,
                request_prompt(r, requests),
                list_form("designs", design_form(r)),
            )
            for r in requests
        ]
        return ask_and_parse(self._client, questions, lambda i, reply: parse_proposals(reply, requests[i]))

    def diagnose(self, requests: Sequence[DiagnosisRequest]) -> list[list[Suggestion | Refusal]]:
        form = list_form("hypotheses", WrittenHypothesis)
        questions = [_question(inquiry.role, inquiry, diagnosis_prompt(inquiry), form) for inquiry in requests]
        return ask_and_parse(self._client, questions, lambda i, reply: parse_suggestions(reply, requests[i]))


def ask_and_parse(
    client: LlmClient, questions: list[Question], read: Callable[[int, str], list[Any]]
) -> list[list[Any]]:
    """Ask the questions, and return the items parsed from the replies, as one list per question.

    `read(i, reply)` parses the reply to question `i`. If a reply is incomplete or `read` raises a `UserError`, a
    `Refusal` is added to the list, and the question is asked again with the cause, up to `llm.repairs` times.
    """
    results: list[list[Any]] = [[] for _ in questions]
    pending = dict(enumerate(questions))
    for attempt in range(1, client.settings.repairs + 2):
        calls, pending = dict(zip(pending, client.ask(list(pending.values())), strict=True)), {}
        for i, call in calls.items():
            try:
                results[i] += read(i, complete_reply(call))
            except UserError as error:
                results[i].append(Refusal(str(error)))
                if not is_final(call):
                    retry_prompt = render("again.md", prompt=questions[i].prompt, cause=str(error))
                    pending[i] = questions[i]._replace(
                        label=f"{questions[i].label}-again{attempt}", prompt=retry_prompt
                    )
    return results


def complete_reply(call: Call) -> str:
    """Return the reply's text, or raise a `UserError` if the model stopped before the end of it."""
    if call.stop_reason == FINISHED:
        return call.reply
    causes = _FINAL_STOP_REASONS | {CUT_OFF: "the reply was cut off at its limit on length"}
    raise UserError(f"{causes.get(call.stop_reason.partition(':')[0], 'the reply stopped early')} ({call.stop_reason})")


def is_final(call: Call) -> bool:
    """Tell whether the call stopped for a reason that asking again cannot fix."""
    return call.stop_reason.partition(":")[0] in _FINAL_STOP_REASONS


def _question(kind: str, request: Request | DiagnosisRequest, prompt: str, form: Any) -> Question:
    system = system_prompt(request.evidence, isinstance(request, Request) and request.plain)
    return Question(f"{'.'.join(map(str, request.seed))}-{kind}", system, prompt, form)
