"""Providers, each of which sends prompts to one kind of LLM service. `connect` creates the one that `llm` names."""

import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any

from farl_jax.errors import UserError
from farl_jax.proposers.providers.manual import Manual
from farl_jax.proposers.providers.provider import Provider
from farl_jax.proposers.providers.replay import Replay
from farl_jax.proposers.providers.settings import LlmSettings
from farl_jax.references import instantiate, is_reference


def connect(name: Any, settings: LlmSettings, folder: Path, say: Callable[[str], None]) -> Provider:
    """Return the provider for the key `llm`. One that uses a server first tests its API key and its models.

    Args:
        name: A built-in provider's name, or a user's provider as an object, a class or `package.module:Name`.
        settings: The `llm.KEY` settings.
        folder: The folder in which the provider `manual` keeps its prompts and replies.
        say: A function that shows a message to the user.
    """
    if not isinstance(name, str) or is_reference(name):
        return instantiate(name, {}, "llm", ("send",))
    if name == "manual":
        return Manual(folder, say)
    if name == "replay":
        return Replay(Path(str(settings.replies)).expanduser(), say)
    if name == "anthropic":
        from farl_jax.proposers.providers.claude import Claude

        return Claude(settings)
    if importlib.util.find_spec("openai") is None:
        raise UserError('llm=openai needs the package openai; in the checkout, run: pip install -e ".[openai]"')
    from farl_jax.proposers.providers.compatible import OpenAiCompatible

    return OpenAiCompatible(settings, say)
