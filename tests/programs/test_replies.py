import pytest

from farl_jax import ProgramError
from farl_jax.programs.replies import extract_program

CODE = "import jax.numpy as jnp\n\n\ndef reward(step):\n    a = 1\n\n    return a\n"
DRAFT = "```python\ndef reward(step):\n    return 0\n```\n"


@pytest.mark.parametrize(
    "reply",
    [
        f"Here:\n```python\n{CODE}```\nDone.",
        f"{DRAFT}Better:\n~~~\n{CODE}~~~",
        f"```py\n{CODE}```\nUse it so:\n```python\nprint(reward(step))\n```",
        f"<think>{DRAFT}```</think>\n```\n{CODE}```".replace("\n", "\r\n"),
        f"{DRAFT}</think>Sure.\n\n{CODE}\nIt pays one.\n\nThat's all.",
        "1. The code:\n   ```python\n" + "".join(f"   {line}\n" for line in CODE.splitlines()) + "   ```",
    ],
)
def test_the_program_is_found(reply):
    assert extract_program(reply) == CODE


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (f"{DRAFT}```python\n{CODE}", "never closed"),
        ("I cannot write `reward(step)`.", "neither"),
        (f"<think>{DRAFT}", "neither"),
    ],
)
def test_a_reply_without_a_whole_program_is_refused(reply, cause):
    with pytest.raises(ProgramError, match=cause):
        extract_program(reply)


def test_broken_unfenced_code_is_not_trimmed_until_it_parses():
    assert extract_program(f"{CODE}\n    b = (").endswith("b = (\n")
