import pytest

from farl_jax import UserError, load_task

CHANGED = """
import dataclasses, probes
from farl_jax.tasks import Field
task = lambda access: dataclasses.replace(probes.make(True), {})
"""


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("1 / 0", "raised ZeroDivisionError"),
        ("x = 1", "must define `task"),
        (CHANGED.format("fields=(Field('far', 4, ''),)"), "'far' lies outside its observation of 4"),
        (CHANGED.format("milestones={'won': ''}"), r"declares the milestones \['won'\]"),
    ],
)
def test_a_faulty_task_file_is_refused_with_the_cause(tmp_path, source, cause):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(UserError, match=cause):
        load_task(tmp_path / "mine.py")
