"""Extracts a program's source from an LLM's free-text reply, for `proposers/reading.py`."""

import ast
import re
import textwrap

from farl_jax.programs.contract import ProgramError

# These match a definition of `reward` or `observe`, a Markdown code fence, and a line that looks like Python.
_DEFINES = re.compile(r"^[ \t]*(def[ \t]+(reward|observe)[ \t]*\(|(reward|observe)[ \t]*=[ \t]*lambda)", re.M)
_FENCE = re.compile(r"[ \t]*(`{3,}|~{3,})[^`]*")
_CODE_START = re.compile(r"""(import |from \S+ import |def |class |@|\"\"\"|# |\w+ *(:[^=]+)?= )""")


def without_thoughts(reply: str) -> str:
    """Return the reply without the model's `<think>` reasoning, even if its opening or closing tag is missing."""
    return re.sub(r"<think>.*?(</think>|\Z)", "", reply.replace("\r\n", "\n"), flags=re.S).split("</think>")[-1]


def defined_functions(source: str) -> set[str]:
    """Return those of the names `reward` and `observe` that the source appears to define, without parsing it."""
    return {match[2] or match[3] for match in _DEFINES.finditer(source)}


def extract_program(reply: str) -> str:
    """Return the last fenced code block that defines `reward` or `observe`, or else the code outside the fences.

    A `ProgramError` is raised if a fence is never closed, or if the reply defines neither function.
    """
    blocks: list[list[str]] = []
    prose: list[str] = []
    fence = ""
    for line in without_thoughts(reply).split("\n"):
        if fence and line.strip().startswith(fence) and not line.strip().strip(fence[0]):
            fence = ""
        elif fence:
            blocks[-1].append(line)
        elif opening := _FENCE.fullmatch(line):
            fence = opening[1]
            blocks.append([])
        else:
            prose.append(line)
    if fence:
        raise ProgramError("the reply is cut off: a code fence is never closed")
    for block in reversed(blocks):
        if _DEFINES.search(code := "\n".join(block)):
            return textwrap.dedent(code).strip() + "\n"
    if not _DEFINES.search("\n".join(prose)):
        raise ProgramError("the reply defines neither `observe(obs)` nor `reward(step)`")
    return _without_prose(prose)


def _without_prose(lines: list[str]) -> str:
    """Return the text from the first line that looks like code, without any trailing paragraphs of prose.

    Code with a syntax error is kept whole, so that the checker reports the error instead of accepting a part of it.
    """
    start = next((i for i, line in enumerate(lines) if _CODE_START.match(line)), 0)
    paragraphs = "\n".join(lines[start:]).strip().split("\n\n")
    while len(paragraphs) > 1 and not _parses("\n\n".join(paragraphs)):
        last = paragraphs[-1].lstrip("\n")
        if last[:1].isspace() or _CODE_START.match(last):
            break
        paragraphs.pop()
    return "\n\n".join(paragraphs).strip() + "\n"


def _parses(code: str) -> bool:
    try:
        ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True
