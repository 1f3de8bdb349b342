"""Text on the terminal, which is never read as markup."""

from rich.console import Console
from rich.text import Text

from farl_jax.errors import printable


def console() -> Console:
    wide = None if Console().is_terminal else 160
    return Console(markup=False, highlight=False, emoji=False, width=wide)


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def say(text: str) -> None:
    console().print(plain(text), soft_wrap=True)
