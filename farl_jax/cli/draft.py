"""Implements the `draft` command, in which an LLM drafts a task file for a MuJoCo model or a library's environment."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from annotated_types import Len

from farl_jax.api.keys import Text, field_names, split_keys
from farl_jax.api.runtime import configure_devices
from farl_jax.console.printing import say
from farl_jax.errors import RunError, UserError
from farl_jax.proposers.drafting import (
    EnvironmentDraft,
    Subject,
    check_draft,
    environment_subject,
    model_subject,
    task_file,
)
from farl_jax.proposers.llm import complete_reply, is_final
from farl_jax.proposers.proposer import LimitReached
from farl_jax.proposers.providers import connect
from farl_jax.proposers.providers.client import LlmClient
from farl_jax.proposers.providers.provider import Question
from farl_jax.proposers.providers.settings import LlmSettings, llm_settings
from farl_jax.proposers.reading import find_json, validate_form
from farl_jax.runs.ledger import scratch_ledger
from farl_jax.tasks.loading import is_adapted


@dataclass(frozen=True)
class DraftKeys:
    """The keys of the `draft` command. Exactly one of `model` (a MuJoCo file) and `env` (LIBRARY:ID) is needed."""

    goal: Annotated[str, Len(1, 4000)]
    out: Text
    llm: Literal["anthropic", "openai", "manual"]
    model: Text | None = None
    env: Text | None = None


def draft(raw_keys: dict[str, Any]) -> None:
    """Ask the LLM for a draft that passes the checks, and write it to `out` as a task file."""
    keys, nested = split_keys(DraftKeys, raw_keys, {"llm": field_names(LlmSettings)})
    configure_devices()
    settings, path = llm_settings(keys.llm, nested["llm"]), Path(keys.out).expanduser()
    assert settings
    if (keys.model is None) == (keys.env is None) or (keys.env and not is_adapted(keys.env)):
        raise UserError("give either model=FILE.xml or env=LIBRARY:ID")
    if path.suffix != ".py" or path.exists() or not os.access(path.parent, os.W_OK):
        raise UserError(f"out={path} must be a new file that ends in .py, in a folder that exists and can be written")
    if keys.model:
        model = Path(keys.model).expanduser()
        subject, source = model_subject(model), os.path.relpath(model.resolve(), path.resolve().parent)
    else:
        subject, source = environment_subject(str(keys.env)), str(keys.env)
    provider = connect(keys.llm, settings, path.with_name(f"{path.stem}-manual"), say)
    with scratch_ledger(path.parent) as ledger:
        text = task_file(
            _ask_until_valid(subject, keys.goal, LlmClient(provider, settings, ledger, say)), keys.goal, source
        )
    path.write_text(text, encoding="utf-8")
    advice = f"Wrote {path}. Read it, and then run `check` on it: a task file runs with your permissions."
    say(f"{text}\n{advice}")


def _ask_until_valid(subject: Subject, goal: str, client: LlmClient) -> EnvironmentDraft:
    """Return the LLM's first draft that passes the checks. A refused one is sent back up to `llm.repairs` times."""
    prompt = request = f"# The researcher's goal\n\n{goal}"
    for attempt in range(1, client.settings.repairs + 2):
        try:
            (call,) = client.ask([Question(f"draft{attempt}", subject.system_prompt, prompt, subject.form)])
        except LimitReached as limit:
            raise RunError(f"no draft passed before the limit on {limit} was reached") from None
        say(f"draft {attempt}: {call.tokens:,} tokens, ${call.usd:.2f}")
        try:
            check_draft(subject, candidate := validate_form(subject.form, find_json(complete_reply(call), "code")))
            return candidate
        except UserError as error:
            if is_final(call):
                raise RunError(str(error)) from None
            say(f"refused: {error}")
            prompt = f"{request}\n\n# Your last draft\n\n{call.reply}\n\nIt was refused: {error}\n\nCorrect it."
    raise RunError(f"no draft passed in {attempt} attempts; raise llm.repairs, or fix the last one:\n{call.reply}")
