"""Claude as the proposer. Each reply is kept in the ledger, and never bought twice."""

import json

import pydantic

from farl_jax.programs.contract import ProgramError
from farl_jax.programs.replies import extract_program
from farl_jax.programs.source import program_id
from farl_jax.proposers.claude_client import ClaudeClient, ClaudeSettings
from farl_jax.proposers.inquiry import Inquiry, Suggestion
from farl_jax.proposers.prompting import inquiry_prompt, request_prompt, system_prompt
from farl_jax.proposers.request import Proposal, Request
from farl_jax.proposers.written import Designs, Form, Hypotheses
from farl_jax.runs.entries import Refusal
from farl_jax.runs.ledger import Ledger


class ClaudeProposer:
    def __init__(self, settings: ClaudeSettings, ledger: Ledger) -> None:
        self._client, self._ledger, self.repairs = ClaudeClient(settings), ledger, settings.repairs

    def propose(self, request: Request) -> list[Proposal | Refusal]:
        reply = self._reply(request, request_prompt(request), Designs)
        if isinstance(reply, Refusal):
            return [reply]
        try:
            designs = Designs.model_validate_json(reply).designs
        except pydantic.ValidationError:
            try:
                return [Proposal(extract_program(reply), request.learners[0].name)]
            except ProgramError as error:
                return [Refusal(f"the reply does not follow the schema, and {error}")]
        return [design.proposal() for design in designs] or [Refusal("the reply holds no design")]

    def diagnose(self, inquiry: Inquiry) -> list[Suggestion | Refusal]:
        reply = self._reply(inquiry, inquiry_prompt(inquiry), Hypotheses)
        if isinstance(reply, Refusal):
            return [reply]
        try:
            return [written.suggestion(inquiry) for written in Hypotheses.model_validate_json(reply).hypotheses]
        except pydantic.ValidationError as error:
            return [Refusal(f"the {inquiry.role}'s reply does not follow the schema: {error.errors()[0]['msg']}")]

    def _reply(self, asked: Request | Inquiry, prompt: str, form: type[Form]) -> str | Refusal:
        system = system_prompt(asked.evidence)
        key = program_id(json.dumps([asked.seed, system, prompt]))
        if (call := self._ledger.call(key)) is None:
            call = self._client.ask(system, prompt, form, self._ledger.spent())
            self._ledger.add_call(key, call)
        if call.stop_reason != "end_turn":
            return Refusal(f"the model's reply stopped early ({call.stop_reason})")
        return call.reply
