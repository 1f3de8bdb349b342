"""The proposer that asks an LLM: it renders each request as a prompt, sends it, and parses the reply.

Each prompt is sent as a `Question`, whose `form` is the pydantic model that gives the JSON schema of the reply.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from farl_jax.errors import UserError
from farl_jax.programs.replies import without_thoughts
from farl_jax.proposers.diagnosis_request import DiagnosisRequest, Suggestion
from farl_jax.proposers.examiner import Examiner
from farl_jax.proposers.previews import preview
from farl_jax.proposers.prompting import (
    PREVIEWS_PER_CALL,
    Prompt,
    design_prompt,
    inquiry_prompt,
    look_prompt,
    render,
    system_prompt,
)
from farl_jax.proposers.proposer import LimitReached
from farl_jax.proposers.providers.client import LlmClient
from farl_jax.proposers.providers.provider import CUT_OFF, DECLINED, FINISHED, Question
from farl_jax.proposers.providers.replay import UNRECORDED
from farl_jax.proposers.reading import parse_proposals, parse_revisions, parse_suggestions
from farl_jax.proposers.reply_schemas import Form, Revision, WrittenHypothesis, design_form, list_form
from farl_jax.proposers.request import Proposal, Request
from farl_jax.proposers.shared_calls import deal, sharing_a_call
from farl_jax.runs.entries import Call, Refusal

# The stop reasons after which asking again cannot help, each with the message that its refusal gets.
_FINAL_STOP_REASONS = {
    DECLINED: "the model declined the request",
    "model_context_window_exceeded": "the prompt and its reply do not fit the model's context",
    UNRECORDED: "the recording has no reply to this request; replay needs the recorded run's task, seed and budget",
}


class LlmProposer:
    """A `Proposer` that asks an LLM, and asks again if a reply cannot be parsed or lacks designs.

    Args:
        client: Sends the questions.
        examiner: Runs policies and rewards for the prompts. Without one, they show only what the ledger holds.

    Attributes:
        repairs: The value of `llm.repairs`. `CheckedProposer` sends a design that fails its checks back this many
            times. It is also the most further calls that `ask_and_parse` makes for one question.
        together: Whether a wave's requests share calls, and drafts get a look before they train.
    """

    def __init__(self, client: LlmClient, examiner: Examiner | None = None) -> None:
        self._client, self._examiner = client, examiner
        self.repairs, self.together = client.settings.repairs, client.together
        self._waiting: list[Question] = []

    def send_with_next(self, inquiries: Sequence[DiagnosisRequest]) -> None:
        """Have these requests go out with the next questions, so that `diagnose` finds their replies stored."""
        self._waiting = list(map(self._inquiry, inquiries))

    def propose(self, requests: Sequence[Request]) -> list[list[Proposal | Refusal]]:
        groups = sharing_a_call(requests) if self.together else [[request] for request in requests]
        firsts = [group[0] for group in groups]

        def prompt_for_rest(i: int, items: list[Any]) -> str | None:
            written = [[x for x in answers if isinstance(x, Proposal)] for answers in deal(items, groups[i])]
            is_short = any(len(own) < request.count for own, request in zip(written, groups[i], strict=True))
            return design_prompt(groups[i], firsts, written, self._examiner).text if is_short else None

        def question(group: list[Request]) -> Question:
            purpose = "wave" if group[1:] else "repair" if group[0].repair else group[0].operator
            form = list_form("designs", design_form(group[0]))
            return _question(purpose, group[0], design_prompt(group, firsts, (), self._examiner), form)

        self._send(questions := list(map(question, groups)))
        replies = ask_and_parse(
            self._client, questions, lambda i, reply: parse_proposals(reply, firsts[i]), prompt_for_rest
        )
        answers = {
            request: own
            for group, items in zip(groups, replies, strict=True)
            for request, own in zip(group, deal(items, group), strict=True)
        }
        return [answers[request] for request in requests]

    def revise(self, drafts: Sequence[tuple[Proposal, Request]]) -> tuple[dict[int, Proposal], list[Refusal]]:
        """Show the model what stored episodes say of each new reward, and let it revise those that it wants to.

        The drafts can train as they are, so the model is asked only once, and not at all beyond a spending limit.

        Returns:
            The revised proposals by their index in `drafts`, and the refusals of replies that could not be read.
        """
        new: dict[str, tuple[Proposal, Request]] = {}
        for proposal, request in drafts:
            if not request.plain and all(entry.design.reward != proposal.reward for entry in request.evidence.entries):
                new.setdefault(proposal.reward, (proposal, request))
        if not (new and self._examiner):
            return {}, []
        previews = [preview(proposal, request.evidence, self._examiner) for proposal, request in new.values()]
        parts = [previews[first : first + PREVIEWS_PER_CALL] for first in range(0, len(previews), PREVIEWS_PER_CALL)]
        form, request = list_form("revisions", Revision), drafts[0][1]
        questions = [_question(f"look-{i}", request, look_prompt(part), form) for i, part in enumerate(parts)]
        with contextlib.suppress(LimitReached):
            self._send(questions)
        revised, refusals = dict[str, Revision](), list[Refusal]()
        for part, question in zip(parts, questions, strict=True):
            for item in self._revisions(question):
                if isinstance(item, Refusal):
                    refusals.append(item)
                elif 1 <= item.number <= len(part) and item.reward != part[item.number - 1].proposal.reward:
                    revised[part[item.number - 1].proposal.reward] = item
        return {i: revised[p.reward].applied_to(p) for i, (p, _) in enumerate(drafts) if p.reward in revised}, refusals

    def diagnose(self, requests: Sequence[DiagnosisRequest]) -> list[list[Suggestion | Refusal]]:
        questions, self._waiting = list(map(self._inquiry, requests)), []
        return ask_and_parse(self._client, questions, lambda i, reply: parse_suggestions(reply, requests[i]))

    def _inquiry(self, request: DiagnosisRequest) -> Question:
        form = list_form("hypotheses", WrittenHypothesis)
        return _question(request.role, request, inquiry_prompt(request, self._examiner), form)

    def _send(self, questions: list[Question]) -> None:
        """Send the questions together with any that are waiting, and store the replies."""
        waiting, self._waiting = self._waiting, []
        self._client.ask([*waiting, *questions])

    def _revisions(self, question: Question) -> list[Revision | Refusal]:
        if (call := self._client.stored_call(question)) is None or call.stop_reason == UNRECORDED:
            return []
        try:
            return parse_revisions(complete_reply(call))
        except UserError as error:
            return [Refusal(f"the look before training changed nothing: {error}")]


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


def _question(purpose: str, request: Request | DiagnosisRequest, prompt: Prompt, form: type[Form]) -> Question:
    """Return the question for a request. Its label is the request's seed and `purpose`, such as `0.2.4-cross`."""
    # A `plain` request asks for programs only, so its system prompt leaves out the learners and their settings.
    programs_only = isinstance(request, Request) and request.plain
    system = system_prompt(request.evidence, programs_only)
    return Question(f"{'.'.join(map(str, request.seed))}-{purpose}", system, prompt.text, form, prompt.pictures)
