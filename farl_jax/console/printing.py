"""Prints text literally, so that a program or an LLM's reply is never read as Rich markup or terminal codes."""

from rich.console import Console
from rich.text import Text

from farl_jax.errors import printable


def console() -> Console:
    """Return a Rich console with markup turned off. It is 160 columns wide if the output is not a terminal."""
    width = None if Console().is_terminal else 160
    return Console(markup=False, highlight=False, emoji=False, width=width)


def plain(text: str, style: str = "") -> Text:
    """Return `text` as Rich text, with its control characters replaced by `?`."""
    return Text(printable(text), style)


def say(text: str) -> None:
    """Print `text` literally, without wrapping it."""
    console().print(plain(text), soft_wrap=True)
