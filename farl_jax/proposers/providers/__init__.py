"""The ways to reach an LLM."""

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
    """A provider whose key and models have been checked. `folder` is where `manual` will keep its files."""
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
    from farl_jax.proposers.providers.compatible import Compatible

    return Compatible(settings)
