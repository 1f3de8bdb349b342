"""Proposers, which write designs and diagnose trained ones for a search method.

The default proposer is rule-based (`builtin`). The other one prompts an LLM (`llm`), which it reaches through a
`Provider`. The names exported here are those that you need to write your own proposer or provider.
"""

from farl_jax.proposers.diagnosis_request import DiagnosisRequest, Suggestion
from farl_jax.proposers.proposer import Proposer
from farl_jax.proposers.providers.provider import Provider, Question
from farl_jax.proposers.request import Evidence, Proposal, Request, TaskDescription
from farl_jax.runs.entries import Call, Refusal

__all__ = [
    "Call",
    "DiagnosisRequest",
    "Evidence",
    "Proposal",
    "Proposer",
    "Provider",
    "Question",
    "Refusal",
    "Request",
    "Suggestion",
    "TaskDescription",
]
