"""Whatever changes what a task does must change its identity, and nothing else may."""

import dataclasses
import importlib
import os
import re
import runpy
import shutil
import subprocess
import sys
import xml.etree.ElementTree as ET

import gymnasium
import jax.numpy as jnp
import mujoco
import numpy as np
import probes
import pytest

from farl_jax import UserError, load_task
from farl_jax.api.resume import TASK_DIGEST, check_and_store_settings, with_stored_digest
from farl_jax.runs.ledger import open_ledger
from farl_jax.tasks import Task, environment_task
from farl_jax.tasks.digests import function_digest, model_digests
from farl_jax.tasks.identity import what_changed
from farl_jax.tasks.loading import as_user_errors

MODEL = """<mujoco>
  <option gravity="0.1 0.2 -9.8" timestep="0.005" density="1.2" viscosity="0.01" wind="1 0.5 0.2" impratio="1.5"/>
  <asset><mesh name="wedge" vertex="0.01 0.01 0.01  0.1 0.01 0.02  0.02 0.1 0.01  0.01 0.02 0.1"/></asset>
  <worldbody>
    <geom type="plane" size="2 2 0.1" friction="0.7 0.01 0.001" solref="0.02 0.9" margin="0.002"/>
    <body pos="0.01 0.02 0.14" euler="3 5 7" gravcomp="0.1">
      <joint name="hip" axis="0.1 1 0.1" range="-20 25" damping="0.1" stiffness="0.4" springref="5" armature="0.01"/>
      <geom type="capsule" fromto="0.01 0.01 0.01 0.2 0.01 0.01" size="0.02" density="900"/>
      <body pos="0.2 0.01 0.01">
        <joint name="knee" axis="0.1 1 0.2" pos="0.01 0.01 0.01" frictionloss="0.02" range="-15 15"/>
        <geom type="mesh" mesh="wedge" mass="0.3" pos="0.02 0.01 -0.08"/>
      </body>
    </body>
  </worldbody>
  <tendon><fixed stiffness="0.5" damping="0.02"><joint joint="hip" coef="0.6"/><joint joint="knee" coef="-0.4"/></fixed>
  </tendon>
  <actuator>
    <position joint="hip" kp="3" kv="0.05" ctrlrange="-0.5 0.6" forcerange="-0.8 0.9" timeconst="0.05"/>
    <motor joint="knee" gear="0.4" ctrlrange="-0.7 0.8"/>
  </actuator>
</mujoco>"""
LEG = """
from pathlib import Path
from farl_jax.tasks import Evaluator, mujoco_task

def task(access):
    evaluator = Evaluator("height", score=lambda step: step.next_obs[0])
    return mujoco_task(Path(__file__).parent / "leg.xml", goal="Kick.", evaluator=evaluator, seconds=1)
"""
SWING = """
import json
from pathlib import Path
from farl_jax.tasks import Evaluator, mujoco_task
from scoring.rules import score

def task(access):
    here = Path(__file__).parent
    options = json.loads((here / "options.json").read_bytes())
    return mujoco_task(here / "swing.xml", goal="Swing.", evaluator=Evaluator("angle", score), **options)
"""
PROJECT = {
    "swing.py": SWING,
    "options.json": '{"seconds": 1, "control_hz": 20,\n"randomise": {"pivot.qpos": [0.1, 0.2]}}',
    "scoring/rules.py": "from .weights import WEIGHT\n\ndef score(step):\n    import offset\n"
    "    return WEIGHT * step.next_obs[0] + offset.VALUE\n",
    "scoring/weights.py": "WEIGHT = 1.0\n",
    "offset.py": "VALUE = 3.0\n",
    "unused.py": "VALUE = 5.0\n",
    "swing.xml": '<mujoco>\n<option gravity="0 0 -9"/><include file="parts.xml"/>\n</mujoco>',
    "parts.xml": '<mujoco><asset><mesh name="bob" file="bob.obj"/></asset>\n<worldbody><body><joint name="pivot"/>'
    '<geom type="mesh" mesh="bob"/></body></worldbody>\n'
    '<actuator><position joint="pivot" kp="2" ctrlrange="-1 1"/></actuator></mujoco>',
    "bob.obj": "v 0 0 0\nv 0.1 0 0\nv 0 0.2 0\nv 0 0 0.3\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n",
}
DRIFT = """
import gymnasium, numpy as np
from speeds import SPEED

class Drift(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-9, 9, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, start=0.0):
        self.start = start

    def reset(self, seed=None, options=None):
        return np.float32([self.start]), {}

    def step(self, action):
        return np.float32([action * SPEED]), 0.0, False, False, {}

gymnasium.register("Drift-v0", Drift, max_episode_steps=7)
"""


@pytest.fixture(autouse=True)
def own_imports(tmp_path, monkeypatch):
    """Gives each test its own working folder, and forgets what the test has imported and registered."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    yield
    gymnasium.registry.pop("Drift-v0", None)
    for name in ("scoring", "scoring.rules", "scoring.weights", "offset", "drifting", "speeds", "limits"):
        sys.modules.pop(name, None)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder / next(iter(files))


def edit(path, old, new):
    """Keeps the file's time, as an edit within the same second does for Python's bytecode."""
    before, text = path.stat(), path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def change(old, new):
    return what_changed(new, old.digest, old.parts)


def with_horizon(imports, horizon):
    task = f"dataclasses.replace(probes.make(True), horizon={horizon})"
    return f"import dataclasses, probes\n{imports}\ntask = lambda access: {task}\n"


def trajectory(model):
    data, states = mujoco.MjData(model), []
    for control in np.random.default_rng(0).uniform(-1, 1, (15, model.nu)):
        data.ctrl = control
        mujoco.mj_step(model, data, 10)
        states.append(data.qpos.copy())
    return np.array(states)


def test_every_edit_of_a_models_numbers_that_changes_a_trajectory_changes_the_identity(tmp_path):
    rng, path = np.random.default_rng(16), write(tmp_path, {"leg.py": LEG, "leg.xml": MODEL})
    first, effective = load_task(path), set()
    expected = trajectory(first.definition.dynamics.model)
    numeric = [
        (i, key)
        for i, element in enumerate(ET.fromstring(MODEL).iter())
        for key, text in element.items()
        if re.fullmatch(r"[-\d. ]+", text)
    ]
    for i, key in numeric:
        element = list((root := ET.fromstring(MODEL)).iter())[i]
        values = np.array(element.get(key).split(), float)
        values[rng.integers(len(values))] *= 1 + rng.choice([-1, 1]) * 10 ** rng.uniform(-5, -1)
        element.set(key, " ".join(map(str, values)))
        (tmp_path / "leg.xml").write_bytes(ET.tostring(root))
        edited = load_task(path)
        # The model is compiled apart from `load_task`, which might return the old one.
        if not np.array_equal(trajectory(runpy.run_path(str(path))["task"](None).dynamics.model), expected):
            effective.add(key)
            assert edited.digest != first.digest and change(first, edited), f"{element.tag}.{key}"
    assert effective >= {"gravity", "kp", "stiffness", "armature", "frictionloss", "coef", "vertex", "viscosity"}


def test_every_edit_of_a_compiled_array_that_changes_a_trajectory_changes_its_digest():
    rng, model, effective = np.random.default_rng(16), mujoco.MjModel.from_xml_string(MODEL), 0
    expected, digests = trajectory(model), model_digests(model)
    for name in dir(model):
        if isinstance(array := getattr(model, name), np.ndarray) and array.dtype.kind == "f" and array.size:
            original = array.copy()
            array += 1e-3 * rng.random(array.shape) * (1 + abs(array))
            if not np.array_equal(trajectory(model), expected) and not name.startswith(("bvh_", "mesh_poly")):
                effective += 1
                assert model_digests(model)[name] != digests[name]
            array[:] = original
    assert effective > 25


def test_another_machines_rounding_leaves_a_models_digests_alone():
    model = mujoco.MjModel.from_xml_string(MODEL)
    digests = model_digests(model)
    for array in (model.body_quat, model.body_iquat, model.body_ipos, model.dof_invweight0, model.geom_pos):
        array[:] = np.nextafter(array, np.inf) - 1e-17
    assert model_digests(model) == digests


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("swing.xml", "0 0 -9", "0 0 -2", r"the model \(opt.gravity\)"),
        ("parts.xml", 'kp="2"', 'kp="4"', r"the model \(actuator_biasprm, actuator_gainprm\)"),
        ("bob.obj", "v 0.1", "v 0.4", r"the model \(.*\)"),
        ("scoring/weights.py", "1.0", "2.0", "the module scoring.weights"),
        ("offset.py", "3.0", "4.0", "the module offset"),
        ("swing.py", "Swing.", "Sway.", "the task file"),
        ("options.json", '"seconds": 1', '"seconds": 2', r"the task's options \(horizon\)"),
        ("options.json", '1, "control_hz": 20', '2, "control_hz": 10', r"the task's options \(goal, substeps\)"),
        ("options.json", "0.2", "0.3", "what the task's functions or its evaluator compute"),
    ],
)
def test_an_edit_gives_the_edited_task_and_is_named(tmp_path, file, old, new, named):
    first = load_task(path := write(tmp_path / "project", PROJECT))
    edit(path.parent / file, old, new)
    edited = load_task(path)
    assert edited.digest != first.digest and re.fullmatch(named, change(first, edited))
    assert first.parts["functions"] != edited.parts["functions"] or not file.startswith(("scoring", "offset"))
    edit(path.parent / file, new, old)
    edit(path.parent / "unused.py", "5.0", "6.0")
    assert load_task(path) is first


def test_a_project_keeps_its_identity_in_another_process_and_folder_with_windows_text(tmp_path):
    first = load_task(write(tmp_path / "here", PROJECT))
    moved = shutil.copytree(tmp_path / "here", tmp_path / "a longer name/there")
    for name, text in PROJECT.items():
        (moved / name).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig" if name[-2:] == "py" else "utf-8"))
    code = "import farl_jax; print(farl_jax.load_task('there/swing.py').digest)"
    other = subprocess.run([sys.executable, "-c", code], cwd=moved.parent, capture_output=True, text=True, check=True)
    assert other.stdout.strip() == first.digest


def test_projects_with_modules_of_the_same_name_do_not_mix(tmp_path):
    text = with_horizon("import limits", "limits.STEPS")
    paths = [write(tmp_path / f"p{n}", {"mine.py": text, "limits.py": f"STEPS = {n}"}) for n in (4, 5)]
    sys.path.insert(0, str(paths[0].parent))
    importlib.import_module("limits")  # The caller's own import must not reach the other project either.
    assert [load_task(path).definition.horizon for path in paths * 2] == [4, 5, 4, 5]
    sys.path.remove(str(paths[0].parent))


def test_a_project_cannot_import_the_modules_of_one_that_was_loaded_before(tmp_path):
    text = with_horizon("import limits", "limits.STEPS")
    load_task(write(tmp_path / "whole", {"mine.py": text, "limits.py": "STEPS = 4"}))
    with pytest.raises(UserError, match="line 2, raised ModuleNotFoundError"):
        load_task(write(tmp_path / "partial", {"mine.py": text}))


@pytest.mark.parametrize("folder", ["project", ".", "elsewhere"])
@pytest.mark.parametrize("statement", ["import limits", "limits = __import__('lim' + 'its')"])
def test_a_module_is_found_beside_the_file_in_the_working_folder_or_on_the_path(tmp_path, folder, statement):
    path = write(tmp_path / "project", {"mine.py": with_horizon(statement, "limits.STEPS")})
    module = write(tmp_path / folder, {"limits.py": "STEPS = 4"})
    sys.path.append(str(tmp_path / "elsewhere"))
    assert (first := load_task(path)) is load_task(path)
    edit(module, "4", "6")
    assert (edited := load_task(path)).definition.horizon == 6 and change(first, edited) == "the module limits"


def test_an_edit_reaches_a_second_task_through_a_module_that_copied_its_values(tmp_path):
    module = write(tmp_path / "shared", {"limits.py": "STEPS = 4", "offset.py": "from limits import STEPS"})
    sys.path.append(str(module.parent))
    names = ("limits", "offset")
    paths = [write(tmp_path / name, {"mine.py": with_horizon(f"from {name} import STEPS", "STEPS")}) for name in names]
    assert [load_task(path).definition.horizon for path in paths] == [4, 4]
    edit(module, "4", "6")
    assert [load_task(path).definition.horizon for path in paths] == [6, 6]


def test_a_module_that_reads_data_runs_again(tmp_path):
    reader = "import pathlib\nSTEPS = int(pathlib.Path(__file__).with_name('steps.txt').read_text())"
    files = {"mine.py": with_horizon("import limits", "limits.STEPS"), "limits.py": reader, "steps.txt": "4"}
    load_task(path := write(tmp_path, files))
    edit(tmp_path / "steps.txt", "4", "6")
    assert load_task(path).definition.horizon == 6


def test_a_module_that_the_caller_imported_is_kept_until_it_is_edited(tmp_path):
    path = write(tmp_path, {"mine.py": with_horizon("import limits", "limits.STEPS"), "limits.py": "STEPS = 4"})
    sys.path.insert(0, str(tmp_path))
    importlib.import_module("limits").STEPS = 5
    assert load_task(path).definition.horizon == 5
    edit(tmp_path / "limits.py", "4", "6")
    assert load_task(path).definition.horizon == 6


def test_an_edit_between_the_callers_import_and_the_first_load_is_seen(tmp_path):
    path = write(tmp_path, {"mine.py": with_horizon("import limits", "limits.STEPS"), "limits.py": "STEPS = 4"})
    sys.path.insert(0, str(tmp_path))
    importlib.import_module("limits")
    edit(tmp_path / "limits.py", "4", "12")
    assert load_task(path).definition.horizon == 12


def test_a_file_beside_the_task_does_not_hide_a_library(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    text = with_horizon("import colorsys", "len(colorsys.rgb_to_hsv(0, 0, 0))")
    assert load_task(write(tmp_path / "project", {"mine.py": text, "colorsys.py": "1 / 0"})).definition.horizon == 3


def test_an_evaluator_file_has_its_own_modules(tmp_path):
    path = write(tmp_path / "a", {"mine.py": with_horizon("import limits", "limits.STEPS"), "limits.py": "STEPS = 4"})
    text = "import limits, farl_jax.tasks\nevaluator = farl_jax.tasks.Evaluator(limits.WORDS, lambda step: 1.0)"
    evaluator = write(tmp_path / "b", {"judge.py": text, "limits.py": "WORDS = 'one'"})
    first = load_task(path, evaluator=evaluator)
    edit(tmp_path / "b/limits.py", "one", "two")
    edited = load_task(path, evaluator=evaluator)
    assert (edited.definition.horizon, edited.definition.outcome) == (4, "two")
    assert change(first, edited) == "the evaluator's module limits"


@pytest.mark.parametrize("name", ["gymnasium:drifting:Drift-v0", "gymnasium:Drift-v0"])
def test_a_gymnasium_module_in_the_working_folder_is_found_and_its_edits_are_seen(tmp_path, name):
    write(tmp_path, {"drifting.py": DRIFT, "speeds.py": "SPEED = 1"})
    load_task("gymnasium:drifting:Drift-v0")
    assert (first := load_task(name)) is load_task(name)
    edit(tmp_path / "speeds.py", "1", "2")
    assert (
        change(first, load_task(name)) == "the module speeds" and gymnasium.make("Drift-v0").unwrapped.step(1)[0] == 2
    )
    edit(tmp_path / "drifting.py", "steps=7", "steps=8")
    assert load_task(name).definition.horizon == 8


def test_a_gymnasium_id_goes_by_its_registration_and_by_code_in_a_script(tmp_path):
    def registered(text):
        exec(text.replace("from speeds import SPEED", "SPEED = 1"), {"__name__": "__main__"})
        task = load_task("gymnasium:Drift-v0")
        del gymnasium.registry["Drift-v0"]
        return task

    first = registered(DRIFT)
    assert registered(DRIFT + "steps = 5") is first
    for old, new, named in [
        ("steps=7", "steps=7, kwargs={'start': 1.0}", "kwargs"),
        ("steps=7", "steps=9", "max_episode_steps"),
        ("0.0, False", "1.0, False", "entry_point"),
        ("gymnasium.register", "SPEED = 2\ngymnasium.register", "entry_point"),
    ]:
        assert change(first, registered(DRIFT.replace(old, new))) == f"the environment's registration ({named})"


def test_a_task_that_wraps_a_gymnasium_id_goes_by_its_registration():
    def wrapped(start):
        exec(DRIFT.replace("from speeds import SPEED", "SPEED = 1"), {"__name__": "__main__"})
        gymnasium.spec("Drift-v0").kwargs["start"] = start
        task = load_task(environment_task("gymnasium:Drift-v0", goal="Drift."))
        del gymnasium.registry["Drift-v0"]
        return task

    first = wrapped(1.0)
    assert wrapped(1.0).digest == first.digest
    assert change(first, wrapped(2.0)) == "the environment's registration (kwargs)"


def test_a_gymnasium_environments_model_is_part_of_it(tmp_path):
    model = write(tmp_path, {"leg.xml": MODEL})
    text = DRIFT.replace(
        "self.start = start",
        "import mujoco; self.start, self.model = start, mujoco.MjModel.from_xml_path('leg.xml')\n"
        "        self.data = mujoco.MjData(self.model)",
    )
    write(tmp_path, {"drifting.py": text, "speeds.py": "SPEED = 1"})
    first = load_task("gymnasium:drifting:Drift-v0")
    edit(model, "-9.8", "-1.6")
    assert change(first, load_task("gymnasium:drifting:Drift-v0")) == "the model (opt.gravity)"


def test_any_field_of_a_task_is_an_option_and_one_that_a_run_did_not_store_is_no_change():
    @dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
    class Extended(Task):
        bonus: float

    plain = probes.make(True)
    one, two = (load_task(Extended(**vars(plain), bonus=bonus)) for bonus in (1.0, 2.0))
    assert change(one, two) == "the task's options (bonus)" and change(load_task(plain), one) is None


def test_a_functions_digest_follows_its_constants_and_not_the_order_of_its_lines():
    def digest(a, b, order):
        return function_digest(lambda x: dict((k, jnp.sin(x) * {"a": a, "b": b}[k]) for k in order), 1.0)

    assert digest(2.0, np.ones(2), "ab") == digest(2.0, np.ones(2), "ba")
    assert len({digest(2.0, 3.0, "ab"), digest(3.0, 2.0, "ab"), digest(2.0, np.ones(2), "ab")}) == 3
    assert digest(2.0, np.ones(2), "ab") != digest(2.0, np.array([1, 1.001]), "ab")


def test_a_run_that_stored_only_the_digest_of_format_1_resumes_and_is_checked_in_full_from_then_on(tmp_path):
    path, released = write(tmp_path, {"leg.py": LEG, "leg.xml": MODEL}), "d6d02340c638"
    task = load_task(path)
    assert task.digest != released and with_stored_digest(task, released, None).digest == released
    with open_ledger(tmp_path / "run") as ledger:
        ledger.set_metadata("settings", {TASK_DIGEST: released})
        ledger.set_metadata("rounds", [{}])
        with pytest.raises(UserError, match="its model or its evaluator"):
            check_and_store_settings(ledger, {}, load_task("cartpole"))
        assert check_and_store_settings(ledger, {TASK_DIGEST: task.digest}, task) == {TASK_DIGEST: released}
        edit(tmp_path / "leg.xml", 'kp="3"', 'kp="4"')  # The digest of format 1 does not cover this.
        with pytest.raises(UserError, match=r"a change in the model \(actuator_"):
            check_and_store_settings(ledger, {TASK_DIGEST: released}, load_task(path))


@pytest.mark.parametrize(("module", "error"), [("\n1 / 0", "ZeroDivisionError"), ("\nif", "SyntaxError")])
def test_an_error_in_a_module_names_that_modules_line(tmp_path, module, error):
    with pytest.raises(UserError, match=rf"limits.py, line 2, raised {error}(.|\n)*Fix the file"):
        load_task(write(tmp_path, {"mine.py": "import limits", "limits.py": module}))


def test_a_librarys_failure_is_not_blamed_on_the_task_file(tmp_path, monkeypatch):
    monkeypatch.setattr("farl_jax.tasks.loading._make_simulator", np.linalg.solve)
    with pytest.raises(UserError, match=r"could not be loaded, because numpy\.linalg raised LinAlgError") as caught:
        load_task(write(tmp_path, {"mine.py": with_horizon("", 3)}))
    assert "Fix the file" not in str(caught.value)


def test_a_user_error_passes_unchanged(tmp_path):
    error = UserError("choose another engine")
    with pytest.raises(UserError) as caught, as_user_errors("the task", [tmp_path / "mine.py"]):
        raise error
    assert caught.value is error
