"""Defines `mujoco_task`, which builds a whole task from an MJCF model, a goal and an evaluator."""

import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from farl_jax.errors import UserError, unknown
from farl_jax.tasks.action_modes import ActionMode, Controller, EndEffector, Increments, Offsets, joint_controller
from farl_jax.tasks.actuators import control_names, resting_controls
from farl_jax.tasks.conditions import Command, Pushes
from farl_jax.tasks.dynamics import Mujoco, Sim, Start
from farl_jax.tasks.episode_state import EpisodeState
from farl_jax.tasks.evaluator import Evaluator, Rule, evaluator_step, with_evaluator
from farl_jax.tasks.interface import Box
from farl_jax.tasks.kinematics import compensate_gravity, end_effector_controller
from farl_jax.tasks.model_fields import choose_readings, lay_out, noise_levels, shape_of
from farl_jax.tasks.models import Control, controlled_model, read_model, simplify
from farl_jax.tasks.randomisation import Ranges, random_reset
from farl_jax.tasks.readings import Groups, Sensors, available_readings
from farl_jax.tasks.task import Feedback, Task


def mujoco_task(
    model: str | os.PathLike[str],
    *,
    goal: str,
    evaluator: Evaluator,
    seconds: float,
    control_hz: float = 25.0,
    control: Control = "model",
    strength: float = 10.0,
    keyframe: str | None = None,
    randomise: Ranges | None = None,
    observed: Sequence[str] | None = None,
    reward_only: Sequence[str] = (),
    native_reward: Rule | None = None,
    mjx_options: Mapping[str, Any] | None = None,
    actions: ActionMode | None = None,
    servo: tuple[float, float] | None = None,
    commands: Mapping[str, Command] | None = None,
    groups: Groups | None = None,
    noise: Mapping[str, float] | None = None,
    delay: tuple[float, float] | None = None,
    pushes: Pushes | None = None,
    collisions: Sequence[str] | None = None,
    options: Mapping[str, Any] | None = None,
) -> Task:
    """Build a task from a MuJoCo model. Its joints, sites, sensors and bodies become named observation fields.

    Actions are in [-1, 1]. docs/own-task.md has an example, and lists the names of the fields.

    Args:
        model: The path of an MJCF file, or MJCF text.
        goal: What the policy should achieve, in words.
        evaluator: The measure by which episodes are scored.
        seconds: The length of an episode, in simulated seconds.
        control_hz: The number of actions per second. The model's timestep shrinks, if necessary, to divide a step.
        control: `model` uses the model's actuators, each of which needs a `ctrlrange`. `position` or `torque` replaces
            those on hinges and slides with servos or motors, or adds one to every hinge and slide if none has one. All
            other actuators are kept, and their actions come last.
        strength: The largest torque or force of the new actuators, in N·m or N.
        keyframe: The name of the keyframe from which episodes start. By default they start from the model's own pose.
        randomise: Ranges `(low, high)` from which values are drawn uniformly for each episode, in SI units and radians.
            A key is `JOINT.qpos`, `JOINT.qvel`, `JOINT.damping`, `SITE.pos`, `BODY.pos`, `BODY.mass` or
            `GEOM.friction`. `JOINT.offset` is added to the keyframe's position, and `ACTUATOR.gain` and
            `ACTUATOR.strength` are factors. A name may have wildcards, as in `*.gain`.
        observed: The names of the fields that a policy observes, in order. The default is all joints, named sites,
            sensors and commands.
        reward_only: The names of fields that rewards and the evaluator can read, and a policy cannot.
        native_reward: A function of `step` that gives the task's own reward. The default is the evaluator's score.
        mjx_options: Values that replace those of `model.opt` on MJX and Warp, such as `{"iterations": 4}`.
        actions: What an action means: `Offsets`, `Increments` or `EndEffector`. By default each entry is mapped onto
            its actuator's range.
        servo: The stiffness and damping `(kp, kd)` of all position servos. `kd` replaces their joints' damping.
        commands: The values that the policy is told, each under the name of its field.
        groups: Lists of geoms by name, such as `feet`, for fields such as `feet_contact` with an entry for each geom.
        noise: The standard deviation of Gaussian noise on observed fields, by name. The evaluator sees no noise.
        delay: The range `(low, high)` in seconds from which each episode draws the delay of its controls.
        pushes: Forces that disturb a body.
        collisions: The names of the only geoms that collide, such as the floor and the feet. Fewer step faster.
        options: Values that replace the model's `<option>` on every engine, such as `{"cone": "pyramidal"}`.

    Returns:
        The task, which a task file's `task(access)` can return.
    """
    if not (1 <= control_hz <= 10_000 and 0 < seconds < math.inf):
        raise UserError(f"seconds must be positive and control_hz from 1 to 10,000, not {seconds} and {control_hz}")
    commands, noise, (spec, original) = commands or {}, noise or {}, read_model(model)
    sensors = Sensors(spec, original)
    computed = available_readings(spec, original, groups or {}, sensors)
    readings, reads_sensors = choose_readings(original, computed, commands, observed, reward_only)
    simplify(spec, collisions, options or {})
    if isinstance(actions, EndEffector):
        compensate_gravity(spec, original, actions.site)
    compiled, controls = controlled_model(spec, control, strength, servo)
    # The timestep only ever shrinks, to fit a whole number of times into a step.
    substeps = math.ceil(1 / (control_hz * compiled.opt.timestep) - 1e-9)
    compiled.opt.timestep = 1 / (control_hz * substeps)
    initial = _initial_data(compiled, keyframe)
    home, (low, high) = resting_controls(compiled, initial)[controls], compiled.actuator_ctrlrange[controls].T
    controller = _controller(actions, compiled, initial, controls, home)

    def targets(sim: Sim, action: jax.Array) -> jax.Array:
        return jnp.clip(controller.targets(sim.extra["targets"], action), low, high)

    state = EpisodeState(control_hz, commands, pushes, home, targets, None, ())
    dynamics = Mujoco(
        compiled,
        substeps,
        random_reset(compiled, initial, randomise or {}),
        mjx_options or {},
        initial=initial,
        scaled=actions is None,
        current=True,
        sensors=reads_sensors or sensors.added,
        delay=delay,
    )
    arrays = {name: getattr(initial, name) for name in dynamics.read}
    example = Sim(**arrays, extra=jax.eval_shape(state.first, jax.random.key(0)))
    fields = lay_out(readings, example, reward_only, noise)
    air_times = [(reading, shape_of(reading, example)) for reading in readings if reading.touching]
    state = dataclasses.replace(state, noise=noise_levels(fields, noise), air_times=air_times)
    if actions or delay:
        initial.ctrl[controls] = home
    if actions or commands or pushes or noise or air_times or "targets" in (field.name for field in fields):
        dynamics = _with_state(dynamics, state, controls)
    elif (controls != np.arange(compiled.nu)).any():
        dynamics = dataclasses.replace(dynamics, control=lambda sim, action: {"ctrl": action[np.argsort(controls)]})

    def observe(sim: Sim) -> jax.Array:
        return jnp.concatenate([jnp.ravel(reading.read(sim)) for reading in readings])

    def feedback(before: Sim, action: jax.Array, after: Sim) -> Feedback:
        blank = Feedback(jnp.float32(0), jnp.bool_(False), 0.0)
        step = evaluator_step(task, before, action, after, blank)
        return blank._replace(native_reward=(native_reward or evaluator.score)(step))

    task = Task(
        goal=f"{goal} A step lasts {1 / control_hz:.3g} s. {controller.words}".removesuffix(" "),
        outcome="",
        horizon=max(1, round(seconds * control_hz)),
        fields=fields,
        actions=Box(controller.names),
        dynamics=dynamics,
        observe=(lambda sim: observe(sim) + sim.extra["noise"]) if noise else observe,
        observe_exact=observe if noise else None,
        feedback=feedback,
    )
    outcome_is_return = native_reward is None and evaluator.total in ("sum", "mean")
    return dataclasses.replace(with_evaluator(task, evaluator), scored_by_reward=outcome_is_return)


def _controller(
    mode: ActionMode | None, model: Any, initial: Any, controls: np.ndarray, home: np.ndarray
) -> Controller:
    """Return the controller of an action mode. Without one, each action spans its actuator's range."""
    names, ranges = tuple(control_names(model)[i] for i in controls), model.actuator_ctrlrange[controls]
    if mode is None:
        return Controller(names, lambda _, action: ranges.mean(axis=1) + action * np.ptp(ranges, axis=1) / 2, "")
    if isinstance(mode, EndEffector):
        return end_effector_controller(mode, model, initial, names, controls, home)
    if not isinstance(mode, Offsets | Increments):
        raise UserError(f"`actions` must be Offsets, Increments or EndEffector, from farl_jax.tasks, not {mode!r}")
    return joint_controller(mode, names, home)


def _with_state(dynamics: Mujoco, state: EpisodeState, controls: np.ndarray) -> Mujoco:
    """Return the dynamics with the episode's state, which gives the actuators' targets and the pushes."""
    bodies = [dynamics.model.body(i).name for i in range(dynamics.model.nbody)]
    if state.pushes and state.pushes.body not in bodies[1:]:
        raise UserError(f"`pushes` names an {unknown('body', state.pushes.body, filter(None, bodies[1:]))}")

    def reset(key: jax.Array) -> Start:
        model_key, state_key = jax.random.split(key)
        start = dynamics.reset(model_key)
        assert isinstance(start, Start)
        return start._replace(extra=state.first(state_key))

    def control(sim: Sim, action: jax.Array) -> dict[str, jax.Array]:
        inputs = {"ctrl": state.targets(sim, action)[np.argsort(controls)]}
        if state.pushes:
            forces = jnp.zeros((len(bodies), 6))
            inputs["xfrc_applied"] = forces.at[bodies.index(state.pushes.body), :2].set(sim.extra["push"][1])
        return inputs

    return dataclasses.replace(dynamics, reset=reset, control=control, update=state.update, scaled=False)


def _initial_data(model: Any, keyframe: str | None) -> Any:
    """Return the `MjData` from which episodes start: the named keyframe, or else the model's defaults."""
    data, names = mujoco.MjData(model), [model.key(i).name for i in range(model.nkey)]
    if keyframe is not None:
        if keyframe not in names:
            raise UserError(unknown("keyframe", keyframe, names))
        mujoco.mj_resetDataKeyframe(model, data, names.index(keyframe))
    return data
