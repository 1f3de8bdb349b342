"""Builds the prompt for an LLM's draft of a task, checks the draft, and renders it as a task file (FARL, B.1).

`farl draft` calls these functions. The LLM's reply is structured data, whose only code is the evaluator's functions.
Those run in the checker's worker like any program, so nothing that the LLM wrote runs in this process.
"""

import ast
import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mujoco

from farl_jax.errors import UserError
from farl_jax.programs.checker import Checker
from farl_jax.programs.contract import CHECK_EPISODES
from farl_jax.programs.source import ALLOWED_MODULES, parse
from farl_jax.proposers.field_table import field_table
from farl_jax.proposers.prompting import render
from farl_jax.proposers.reply_schemas import Form, NumberedItem
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.audit import audit
from farl_jax.tasks.evaluator import Evaluator, EvaluatorStep
from farl_jax.tasks.loading import build_task, load_task
from farl_jax.tasks.mjcf import mujoco_task
from farl_jax.tasks.models import Control, read_model
from farl_jax.tasks.quantities import quantities
from farl_jax.tasks.rollouts import random_rollouts
from farl_jax.tasks.task import LoadedTask, Total

# The prompt shows at most this many characters of a MuJoCo model's XML.
_MAX_XML = 30_000
# These limit the length of a drafted episode.
_MAX_STEPS, _MAX_SECONDS = 5000, 120
# The draft's code may not use these names, which belong to the task file and to the program contract.
_RESERVED = {"task", "reward", "observe", "Path", "Evaluator", "mujoco_task", "environment_task"}


# The name of the function in `code` that detects a milestone, and a description of that milestone.
class Milestone(NumberedItem):
    function: str
    meaning: str


# The bounds between which a quantity of the MuJoCo model is drawn for each episode.
class Range(NumberedItem):
    name: str
    low: list[float]
    high: list[float]


# The reply for an existing environment, which needs only an evaluator. prompts/draft.md.jinja explains the fields.
class EnvironmentDraft(Form):
    outcome: str
    total: Total
    code: str
    milestones: list[Milestone]


# The reply for a MuJoCo model, which also sets the episode's length, the actuators and the observation.
class ModelDraft(EnvironmentDraft):
    seconds: float
    control_hz: float
    control: Control
    strength: float
    keyframe: str
    randomise: list[Range]
    observed: list[str]
    reward_only: list[str]

    def arguments(self) -> dict[str, Any]:
        """Return the keyword arguments for `mujoco_task`, leaving out those that the draft left empty."""
        values = {
            "seconds": self.seconds,
            "control_hz": self.control_hz,
            **({} if self.control == "model" else {"control": self.control, "strength": self.strength}),
            "keyframe": self.keyframe,
            "randomise": {r.name: tuple(b[0] if len(b) == 1 else b for b in (r.low, r.high)) for r in self.randomise},
            "observed": self.observed,
            "reward_only": self.reward_only,
        }
        return {name: value for name, value in values.items() if value not in ("", [], {})}


@dataclasses.dataclass(frozen=True)
class Subject:
    """The MuJoCo model or the environment for which a task is drafted.

    Attributes:
        system_prompt: The prompt that describes it to the LLM.
        form: The schema of the LLM's reply.
        task: A function from a reply to the task on which the reply's evaluator is checked.
    """

    system_prompt: str
    form: type[EnvironmentDraft]
    task: Callable[[Any], LoadedTask]


def model_subject(path: Path) -> Subject:
    """Return the subject for drafting a task on the MuJoCo model in the file `path`."""
    spec, model = read_model(path)
    data, model_quantities = mujoco.MjData(model), quantities(model)
    mujoco.mj_forward(model, data)
    rows = [[q.name, q.doc, str(getattr(data, q.array)[q.place].round(3).tolist())] for q in model_quantities]
    fields = [["Field", "Meaning", "Value in the model's default pose"], *rows]

    def task(draft: ModelDraft) -> LoadedTask:
        if draft.seconds * draft.control_hz > _MAX_STEPS or draft.seconds > _MAX_SECONDS:
            raise UserError(f"an episode may have at most {_MAX_STEPS} steps and {_MAX_SECONDS} seconds")
        without_evaluator = mujoco_task(path, goal="", evaluator=Evaluator("", lambda step: 0.0), **draft.arguments())
        return build_task(path.stem, "", without_evaluator, "available", "native")

    return Subject(
        render("draft.md", xml=spec.to_xml()[:_MAX_XML], fields=fields, modules=ALLOWED_MODULES), ModelDraft, task
    )


def environment_subject(env: str) -> Subject:
    """Return the subject for drafting a new evaluator for the existing environment `env`."""
    task = load_task(env, "available")
    fields = field_table(task.interface, Episodes.from_rollouts(random_rollouts(task, 0, CHECK_EPISODES)))
    return Subject(
        render("draft.md", xml="", task=task, fields=fields, modules=ALLOWED_MODULES), EnvironmentDraft, lambda _: task
    )


def check_draft(subject: Subject, draft: EnvironmentDraft) -> None:
    """Run the draft's evaluator on episodes of random actions, and raise a `UserError` if the draft is at fault.

    The error's message goes back to the LLM.
    """
    functions = _functions(draft)
    task = subject.task(draft)
    probe = random_rollouts(task, 0, CHECK_EPISODES)
    audit(task, probe)
    # The checker runs reward programs, so wrap the evaluator's functions as the terms of one.
    terms = ", ".join(f"{name!r}: {name}(seen)" for name in functions)
    fields = EvaluatorStep._fields
    harness = (
        "\n\ndef reward(step):\n    import collections\n"
        f"    seen = collections.namedtuple('Step', {fields})(*(getattr(step, n) for n in {fields}))\n"
        f"    return {{{terms}}}\n"
    )
    with Checker.from_probe(task.interface, probe) as checker:
        ranges = checker.check(draft.code + harness).terms
    for name, (low, _, high) in ranges.items():
        if low == high != 0 and (name != "score" or draft.total in ("max", "last")):
            raise UserError(f"`{name}` gives {low:g} at every step of random actions, so it tells nothing apart")


def task_file(draft: EnvironmentDraft, goal: str, source: str) -> str:
    """Return the text of the task file for a draft.

    `source` is the environment's id, or the path of the MuJoCo model relative to the task file's folder.
    """
    arguments = draft.arguments() if isinstance(draft, ModelDraft) else None
    return (
        render("task_file.py", draft=draft, goal=goal, source=source, arguments=arguments, functions=_functions(draft))
        + "\n"
    )


def _functions(draft: EnvironmentDraft) -> list[str]:
    """Return the names of the score, milestone and optional `ends` functions, after checking the code's names."""
    tree = parse(draft.code)
    defined = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
    names = {*defined, *(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))}
    if reserved := sorted(names & _RESERVED) or ["__main__"] * ("__main__" in draft.code):
        raise UserError(f"the code may not use the name {reserved[0]}")
    required = ["score", *(milestone.function for milestone in draft.milestones)]
    if missing := [name for name in required if name not in defined]:
        raise UserError(f"the code does not define the function {missing[0]!r} with `def`")
    return required + ["ends"] * ("ends" in defined)
