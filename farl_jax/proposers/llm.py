"""The proposer that asks an LLM: it renders each request as a prompt, sends it, and parses the reply.

Each prompt is sent as a `Question`, whose `form` is the pydantic model that gives the JSON schema of the reply.
"""

from collections.abc import Callable, Sequence
from typing import Any

from farl_jax.errors import UserError
from farl_jax.programs.replies import without_thoughts
from farl_jax.proposers.diagnosis_request import DiagnosisRequest, Suggestion
from farl_jax.proposers.prompting import diagnosis_prompt, render, request_prompt, system_prompt
from farl_jax.proposers.proposer import LimitReached
from farl_jax.proposers.providers.client import LlmClient
from farl_jax.proposers.providers.provider import CUT_OFF, DECLINED, FINISHED, Question
from farl_jax.proposers.providers.replay import UNRECORDED
from farl_jax.proposers.reading import parse_proposals, parse_suggestions
from farl_jax.proposers.reply_schemas import Form, WrittenHypothesis, design_form, list_form
from farl_jax.proposers.request import Proposal, Request
from farl_jax.runs.entries import Call, Refusal

# The stop reasons after which asking again cannot help, each with the message that its refusal gets.
_FINAL_STOP_REASONS = {
    DECLINED: "the model declined the request",
    "model_context_window_exceeded": "the prompt and its reply do not fit the model's context",
    UNRECORDED: "the recording has no reply to this request; replay needs the recorded run's task, seed and budget",
}


class LlmProposer:
    """A `Proposer` that makes one LLM call per request, and more if the reply cannot be parsed or lacks designs.

    Attributes:
        repairs: The value of `llm.repairs`. `CheckedProposer` sends a design that fails its checks back this many
            times. It is also the most further calls that `ask_and_parse` makes for one request.
    """

    def __init__(self, client: LlmClient) -> None:
        self._client, self.repairs = client, client.settings.repairs

    def propose(self, requests: Sequence[Request]) -> list[list[Proposal | Refusal]]:
        def prompt_for_rest(i: int, answers: list[Proposal | Refusal]) -> str | None:
            written = [answer for answer in answers if isinstance(answer, Proposal)]
            return request_prompt(requests[i], requests, written) if len(written) < requests[i].count else None

        questions = [
            _question(
                "repair" if request.repair else request.operator,
                request,
                request_prompt(request, requests),
                list_form("designs", design_form(request)),
            )
            for request in requests
        ]
        return ask_and_parse(
            self._client, questions, lambda i, reply: parse_proposals(reply, requests[i]), prompt_for_rest
        )

    def diagnose(self, requests: Sequence[DiagnosisRequest]) -> list[list[Suggestion | Refusal]]:
        form = list_form("hypotheses", WrittenHypothesis)
        questions = [_question(request.role, request, diagnosis_prompt(request), form) for request in requests]
        return ask_and_parse(self._client, questions, lambda i, reply: parse_suggestions(reply, requests[i]))


def ask_and_parse(
    client: LlmClient,
    questions: list[Question],
    read: Callable[[int, str], list[Any]],
    prompt_for_rest: Callable[[int, list[Any]], str | None] = lambda i, items: None,
) -> list[list[Any]]:
    """Ask the questions and parse the replies, with up to `llm.repairs` further calls for each question.

    If a reply is unusable, a `Refusal` is added to the question's items, and it is asked again with the cause. If a
    reply leaves items out, a follow-up asks for the rest. The items so far are usable without the follow-up, so it is
    dropped if a spending limit has been reached, or if a replayed run did not record it.

    Args:
        client: The client that sends the questions.
        questions: The questions, which are sent together.
        read: `read(i, reply)` returns the items in a reply to question `i`, or raises a `UserError` to refuse it.
        prompt_for_rest: `prompt_for_rest(i, items)` returns the prompt that asks for what the items of question `i`
            still lack, or None if they are complete.

    Returns:
        The items and refusals from all the replies to each question, as one list per question.
    """
    results: list[list[Any]] = [[] for _ in questions]
    pending = dict(enumerate(questions))
    follow_ups: dict[int, str] = {}
    for attempt in range(1, client.settings.repairs + 2):
        asked, pending = pending, {}
        try:
            client.ask([asked[i] for i in sorted(asked, key=lambda i: i in follow_ups)])
        except LimitReached:
            if any(client.stored_call(asked[i]) is None for i in asked.keys() - follow_ups.keys()):
                raise
        for i, question in asked.items():
            call, first = client.stored_call(question), questions[i]
            if call is None or (i in follow_ups and call.stop_reason == UNRECORDED):
                continue
            try:
                results[i] += read(i, complete_reply(call))
            except UserError as error:
                results[i].append(Refusal(str(error)))
                if not is_final(call):
                    prompt = render("again.md", prompt=follow_ups.get(i, first.prompt), cause=str(error))
                    pending[i] = first._replace(label=f"{first.label}-again{attempt}", prompt=prompt)
            else:
                if rest := prompt_for_rest(i, results[i]):
                    follow_ups[i] = rest
                    pending[i] = first._replace(label=f"{first.label}-rest{attempt}", prompt=rest)
    return results


def complete_reply(call: Call) -> str:
    """Return the reply's text, or raise a `UserError` if it is empty or the model stopped before the end of it."""
    kind, empty = _stop_kind(call), not without_thoughts(call.reply).strip()
    if kind == FINISHED and empty:
        raise UserError("the reply was empty: the model sent no text, or only its reasoning")
    if kind == FINISHED:
        return call.reply
    if kind == CUT_OFF and empty:
        raise UserError("the reply was empty: it was cut off at llm.max_tokens while the model was still reasoning")
    causes = _FINAL_STOP_REASONS | {CUT_OFF: "the reply was cut off at its limit on length"}
    raise UserError(f"{causes.get(kind, 'the reply stopped early')} ({call.stop_reason})")


def is_final(call: Call) -> bool:
    """Tell whether the call stopped for a reason that asking again cannot fix."""
    return _stop_kind(call) in _FINAL_STOP_REASONS


def _stop_kind(call: Call) -> str:
    """Return the stop reason without the detail that may follow a colon, such as `refusal` for `refusal: cyber`."""
    return call.stop_reason.partition(":")[0]


def _question(purpose: str, request: Request | DiagnosisRequest, prompt: str, form: type[Form]) -> Question:
    """Return the question for a request. Its label is the request's seed and `purpose`, such as `0.2.4-cross`."""
    # A `plain` request asks for programs only, so its system prompt leaves out the learners and their settings.
    programs_only = isinstance(request, Request) and request.plain
    system = system_prompt(request.evidence, programs_only)
    return Question(f"{'.'.join(map(str, request.seed))}-{purpose}", system, prompt, form)
