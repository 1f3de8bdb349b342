"""The `draft` command."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from annotated_types import Len

from farl_jax.cli.display import console, plain
from farl_jax.cli.settings import Text, field_names, split_keys
from farl_jax.errors import RunError, UserError
from farl_jax.proposers.claude_client import ClaudeClient, ClaudeSettings
from farl_jax.proposers.drafting import (
    EnvironmentDraft,
    Subject,
    check_draft,
    environment_subject,
    model_subject,
    task_file,
)
from farl_jax.proposers.workshop import LimitReached
from farl_jax.records import validated
from farl_jax.runs.entries import Call
from farl_jax.tasks.loading import is_adapted


@dataclass(frozen=True)
class DraftKeys:
    goal: Annotated[str, Len(1, 4000)]
    out: Text
    llm: Literal["anthropic"]
    model: Text | None = None
    env: Text | None = None


def draft(**given: Any) -> None:
    keys, nested = split_keys(DraftKeys, given, {"llm": field_names(ClaudeSettings)})
    settings, path = validated(ClaudeSettings, nested["llm"], "llm."), Path(keys.out).expanduser()
    settings.prices()
    if (keys.model is None) == (keys.env is None) or (keys.env and not is_adapted(keys.env)):
        raise UserError("give either model=FILE.xml or env=LIBRARY:ID")
    if path.suffix != ".py" or path.exists() or not os.access(path.parent, os.W_OK):
        raise UserError(f"out={path} must be a new file that ends in .py, in a folder that exists and can be written")
    if keys.model:
        model = Path(keys.model).expanduser()
        subject, source = model_subject(model), os.path.relpath(model.resolve(), path.resolve().parent)
    else:
        subject, source = environment_subject(str(keys.env)), str(keys.env)
    text = task_file(_repaired(subject, keys.goal, settings), keys.goal, source)
    path.write_text(text, encoding="utf-8")
    advice = f"Wrote {path}. Read it, and then run `check` on it: a task file runs with your rights."
    console().print(plain(f"{text}\n{advice}"), soft_wrap=True)


def _repaired(subject: Subject, goal: str, settings: ClaudeSettings) -> EnvironmentDraft:
    client, calls, out = ClaudeClient(settings), list[Call](), console()
    prompt = request = f"# The researcher's goal\n\n{goal}"
    for attempt in range(1, settings.repairs + 2):
        try:
            spent = sum(call.tokens for call in calls), sum(call.usd for call in calls)
            calls.append(call := client.ask(subject.brief, prompt, subject.form, spent))
        except LimitReached as limit:
            raise RunError(f"no draft passed before the limit on {limit} was reached") from None
        out.print(f"draft {attempt}: {call.tokens:,} tokens, ${call.usd:.2f}")
        try:
            if call.stop_reason != "end_turn":
                raise UserError(f"the reply stopped early ({call.stop_reason})")
            check_draft(subject, written := subject.form.model_validate_json(call.reply))
            return written
        except (UserError, pydantic.ValidationError) as error:
            out.print(plain(f"refused: {error}", "dim"), soft_wrap=True)
            prompt = f"{request}\n\n# Your last draft\n\n{call.reply}\n\nIt was refused: {error}\n\nReturn it mended."
    raise RunError(f"no draft passed in {len(calls)} attempts; raise llm.repairs, or mend the last one:\n{call.reply}")
