"""Scores a `go1` policy's ONNX file in plain MuJoCo. It imports nothing from farl-jax, so it checks the export.

    python experiments/go1_onnx.py SCENE.xml POLICY.onnx [--delay SECONDS] [--episodes N]

It restates `envs/go1.py`, with the same randomisation, noise and pushes. The delay is exact to a step of the physics.
"""

import argparse
import json
from typing import Any

import mujoco
import numpy as np
import onnxruntime

FEET = ("FR", "FL", "RR", "RL")
STEPS, SUBSTEPS, TIMESTEP = 200, 8, 0.005
NOISE = np.repeat([0, 0.05, 0.1, 0.02, 0.01, 0.5], [3, 3, 3, 3, 12, 12])


def randomised_robot(spec: Any, rng: np.random.Generator) -> tuple[Any, Any]:
    model = spec.compile()
    model.opt.timestep, model.opt.cone, model.opt.impratio = TIMESTEP, mujoco.mjtCone.mjCONE_PYRAMIDAL, 10
    others = np.setdiff1d(np.arange(model.ngeom), [model.geom(name).id for name in ("floor", *FEET)])
    model.geom_contype[others] = model.geom_conaffinity[others] = 0
    gains = 40 * rng.uniform(0.9, 1.1, 12)
    model.actuator_gainprm[:, 0], model.actuator_biasprm[:, 1], model.dof_damping[6:] = gains, -gains, 1.0
    model.actuator_forcerange *= rng.uniform(0.9, 1.0, (12, 1))
    trunk, mass = model.body("trunk"), rng.uniform(4.5, 6.5)
    trunk.inertia, trunk.mass = trunk.inertia * mass / trunk.mass, mass
    for foot in FEET:
        model.geom(foot).friction[0] = rng.uniform(0.5, 1.1)
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
    data.qpos[7:] += rng.uniform(-0.05, 0.05, 12)
    mujoco.mj_forward(model, data)
    return model, data


def episode(spec: Any, policy: Any, delay: float, rng: np.random.Generator) -> tuple[float, bool, list[np.ndarray]]:
    """Return the tracking, whether the robot fell, and for each step with a command which feet were in the air."""
    model, data = randomised_robot(spec, rng)
    trunk, home, feet = data.body("trunk"), model.key("home").ctrl, [model.geom(name).id for name in FEET]
    inputs = {x.name: np.zeros(x.shape, np.float32) for x in policy.get_inputs()}
    tracking, push_left, in_air = 0.0, 0, []
    for step in range(STEPS):
        if step % 100 == 0:
            command = rng.uniform([-1, -0.5, -1], [1, 0.5, 1]) * (rng.random() > 0.1)
        if push_left == 0 and rng.random() < 0.01:
            angle, push_left = rng.uniform(0, 2 * np.pi), 5
            trunk.xfrc_applied[:2] = rng.uniform(0, 30) * np.array([np.cos(angle), np.sin(angle)])
        elif (push_left := max(push_left - 1, 0)) == 0:
            trunk.xfrc_applied[:] = 0
        to_trunk = trunk.xmat.reshape(3, 3).T
        obs = [command, to_trunk @ data.qvel[:3], data.qvel[3:6], -to_trunk[:, 2], data.qpos[7:], data.qvel[6:]]
        inputs["obs"][0] = np.concatenate(obs) + rng.normal(0, NOISE)
        action, *state = policy.run(None, inputs)
        inputs.update(zip(["state"], state, strict=False))
        for substep in range(SUBSTEPS):
            if substep == round(delay / TIMESTEP):
                data.ctrl = home + 0.5 * action[0]
            mujoco.mj_step(model, data)
        mujoco.mj_forward(model, data)
        to_trunk = trunk.xmat.reshape(3, 3).T
        motion = np.array([*(to_trunk @ data.qvel[:3])[:2], data.qvel[5]])
        tracking += np.exp(-np.sum((motion - command) ** 2) / 0.25) / STEPS
        if np.linalg.norm(command) > 0.1:
            in_air.append(~np.isin(feet, data.contact.geom))
        if to_trunk[2, 2] < 0.5 or trunk.xpos[2] < 0.15:
            return tracking, True, in_air
    return tracking, False, in_air


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene")
    parser.add_argument("policy")
    parser.add_argument("--delay", type=float, choices=[0, 0.005, 0.01, 0.015, 0.02], help="by default, drawn")
    parser.add_argument("--episodes", type=int, default=100)
    args, rng = parser.parse_args(), np.random.default_rng(0)
    spec, policy = mujoco.MjSpec.from_file(args.scene), onnxruntime.InferenceSession(args.policy)
    delays = rng.uniform(0, 0.02, args.episodes) if args.delay is None else [args.delay] * args.episodes
    tracking, falls, in_air = zip(*(episode(spec, policy, delay, rng) for delay in delays), strict=True)
    summary = {
        "tracking": np.mean(tracking),
        "standard_error": np.std(tracking, ddof=1) / np.sqrt(args.episodes),
        "falls": np.mean(falls),
        "air_time": np.mean([step for steps in in_air for step in steps], axis=0),
    }
    print(json.dumps({name: np.round(value, 3).tolist() for name, value in summary.items()}))


if __name__ == "__main__":
    main()
