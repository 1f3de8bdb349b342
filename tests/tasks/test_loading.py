import re
import shutil
import sys

import pytest

from farl_jax import UserError, load_task
from farl_jax.bundled import bundled

CHANGED = """
import dataclasses, probes
from farl_jax.tasks import Field, Functions
task = lambda access: dataclasses.replace(probes.make(True), {})
"""


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("1 / 0", "raised ZeroDivisionError"),
        ("x = 1", "must define `task"),
        (CHANGED.format("fields=(Field('far', 4, ''),)"), "'far' lies outside its observation of 4"),
        (CHANGED.format("dynamics=Functions(lambda key: {'x': 0}, lambda s, a, key: {'x': 0.5})"), "starts as int32"),
        (CHANGED.format("fields=(Field('a', 1, '', reward_only=True), Field('b', 2, ''))"), "must come last"),
        (CHANGED.format("milestones={'won': ''}"), r"declares the milestones \['won'\]"),
    ],
)
def test_a_faulty_task_file_is_refused_with_the_cause(tmp_path, source, cause):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(UserError, match=cause):
        load_task(tmp_path / "mine.py")


@pytest.mark.parametrize(("task", "extra"), [("door", "door"), ("reorient", "hand"), ("playground:X", "playground")])
def test_a_missing_extra_gets_the_install_command(monkeypatch, tmp_path, task, extra):
    for package in ("metaworld", "gymnasium_robotics", "mujoco_playground"):
        monkeypatch.setitem(sys.modules, package, None)
    # A copy, since a built-in task is loaded only once.
    name = task if ":" in task else shutil.copy(bundled("envs") / f"{task}.py", tmp_path)
    with pytest.raises(UserError, match=re.escape(f'pip install -e ".[{extra}]"')):
        load_task(name)
