"""Proposers, which write designs and diagnose them, and the providers through which an LLM does so."""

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
