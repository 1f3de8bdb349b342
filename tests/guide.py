"""The code of docs/own-task.md."""

import re
from pathlib import Path

TEXT = (Path(__file__).parents[1] / "docs/own-task.md").read_text()
XML, TASK, COMMANDS = (re.search(rf"```{kind}\n(.*?)```", TEXT, re.S)[1] for kind in ("xml", "python", "sh"))


def files(folder, *changes):
    """The guide's two files, with each (old, new) replaced in both. Returns the task file."""
    for name, text in (("arm.xml", XML), ("reach.py", TASK)):
        for old, new in changes:
            assert old in XML + TASK
            text = text.replace(old, new)
        (folder / name).write_text(text)
    return folder / "reach.py"


def argument(text):
    return "strength=5,", f"strength=5, {text},"
