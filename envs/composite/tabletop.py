"""A two-finger gripper over a table with a drawer, three buttons, three blocks and a mat. All is moved by contact.

A demonstration starts in a tidy scene, with the gripper raised near its target. In a composite task, each stage
starts wherever the last one ended.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from farl_jax.skills import Atomic, Benchmark, Composite
from farl_jax.tasks import Box, Field, Mujoco, Sim, Start

COLOURS, SIDES = {"red": "0.8 0.2 0.2", "green": "0.2 0.7 0.3", "blue": "0.2 0.3 0.8"}, ("left", "middle", "right")
BUTTON = """<body pos="{x} 0.2 0.02" gravcomp="1">
  <joint type="slide" axis="0 0 -1" range="0 0.015" stiffness="100" damping="3"/>
  <geom class="fixture" size="0.025 0.025 0.01" mass="0.1" rgba="0.9 0.7 0.1 1"/><site name="{side}" pos="0 0 0.01"/>
</body>"""
BLOCK = """<body><freejoint/>
  <geom size="0.02 0.02 0.02" mass="0.1" contype="2" conaffinity="3" rgba="{rgb} 1"/><site name="{colour}"/>
</body>"""
FINGER = """<body pos="{sign}0.006 0 0" gravcomp="1">
  <joint name="{name}" type="slide" axis="{sign}1 0 0" range="0 0.045" damping="8"/>
  <geom size="0.006 0.014 0.02" mass="0.1" contype="1" conaffinity="0" friction="1.5"/>
</body>"""
MODEL = f"""
<mujoco>
  <option timestep="0.01" integrator="implicitfast"/>
  <default>
    <geom type="box" solref="0.02 1"/>
    <default class="fixture"><geom contype="0" conaffinity="3" rgba="0.6 0.45 0.3 1"/></default>
    <default class="arm"><joint type="slide" damping="30"/><position kp="400" forcerange="-20 20"/></default>
  </default>
  <worldbody>
    <geom type="plane" size="0.4 0.4 0.1" contype="0" conaffinity="2"/>
    <geom class="fixture" pos="-0.15 0.27 0.07" size="0.09 0.06 0.004"/>
    <site name="mat" type="cylinder" size="0.05 0.001"/>
    <body gravcomp="1">
      <joint name="x" class="arm" axis="1 0 0" range="-0.3 0.3"/>
      <joint name="y" class="arm" axis="0 1 0" range="-0.22 0.26"/>
      <joint name="z" class="arm" axis="0 0 1" range="0.022 0.22"/>
      <geom pos="0 0 0.03" size="0.055 0.014 0.008" mass="0.5" contype="0" conaffinity="0"/>
      {FINGER.format(name="a", sign="-")}{FINGER.format(name="b", sign="")}
    </body>
    <body pos="-0.15 0.27 0">
      <joint type="slide" axis="0 -1 0" range="0 0.14" damping="6"/>
      <geom class="fixture" pos="0 0 0.004" size="0.085 0.06 0.004" mass="0.2"/>
      <geom class="fixture" pos="0 -0.06 0.025" size="0.085 0.004 0.02" mass="0.05"/>
      <geom class="fixture" pos="0 0.06 0.025" size="0.085 0.004 0.02" mass="0.05"/>
      <geom class="fixture" pos="0 -0.1 0.025" size="0.015 0.02 0.02" mass="0.05"/>
      <site name="drawer" pos="0 0 0.008"/><site name="handle" pos="0 -0.1 0.03"/>
    </body>
    {"".join(BUTTON.format(x=0.05 + 0.1 * i, side=side) for i, side in enumerate(SIDES))}
    {"".join(BLOCK.format(colour=colour, rgb=rgb) for colour, rgb in COLOURS.items())}
  </worldbody>
  <actuator>
    <position class="arm" joint="x"/><position class="arm" joint="y"/><position class="arm" joint="z"/>
    <position joint="a" kp="200"/><position joint="b" kp="200"/>
  </actuator>
</mujoco>
"""
SITES = ("mat", "drawer", "handle", *(f"{side}_button" for side in SIDES), *(f"{c}_block" for c in COLOURS))
STRIDE, WIDE, TRAVEL = 0.04, 0.045, 0.14  # metres: an action's reach, a finger's travel and the drawer's
NEAR = 0.15  # the farthest that a demonstration starts from its target, along x and along y
SITE_POS = mujoco.MjModel.from_xml_string(MODEL).site_pos


def layout(key: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The positions of the gripper, the blocks and the mat."""
    order_key, noise_key = jax.random.split(key)
    noise = jax.random.uniform(noise_key, (5, 3), minval=-1.0)
    row = jax.random.permutation(order_key, jnp.array([[x, -0.13, 0.02] for x in (-0.17, 0.0, 0.17)]))
    gripper = jnp.array([0.0, 0.0, 0.15]) + noise[0] * jnp.array([0.1, 0.1, 0.04])
    mat = jnp.array([0.15, 0.04, 0.0]) + noise[1] * jnp.array([0.05, 0.03, 0.0])
    return gripper, row + noise[2:] * jnp.array([[0.025, 0.04, 0.0]]), mat


def placed(gripper: Any, blocks: Any, mat: Any, finger: float = WIDE, drawer: Any = 0.0) -> Start:
    poses = jnp.concatenate([blocks, np.tile([1.0, 0, 0, 0], (3, 1))], axis=1).ravel()
    qpos = jnp.concatenate([gripper, jnp.array([finger, finger, drawer, 0, 0, 0]), poses])
    return Start({"qpos": qpos}, {"site_pos": jnp.asarray(SITE_POS).at[0].set(mat)}, jnp.zeros(3, bool))


def single_stage(target: str, drawers: tuple[float, ...], held: int | None, key: jax.Array) -> Start:
    layout_key, drawer_key, gripper_key = jax.random.split(key, 3)
    (gripper, blocks, mat), drawer = layout(layout_key), jax.random.choice(drawer_key, jnp.array(drawers))
    fixtures = [[-0.15, 0.27 - drawer], [-0.15, 0.17 - drawer], *([0.05 + 0.1 * i, 0.2] for i in range(3))]
    spot = jnp.concatenate([mat[None, :2], jnp.array(fixtures), blocks[:, :2]])[SITES.index(target)]
    spot += jax.random.uniform(gripper_key, (2,), minval=-NEAR, maxval=NEAR)
    gripper = gripper.at[:2].set(jnp.clip(spot, jnp.array([-0.29, -0.21]), jnp.array([0.29, 0.25])))
    if held is None:
        return placed(gripper, blocks, mat, WIDE, drawer)
    return placed(gripper, blocks.at[held].set(gripper), mat, 0.0195, drawer)


def control(sim: Sim, action: jax.Array) -> dict[str, jax.Array]:
    return {"ctrl": jnp.append(sim.qpos[:3] + STRIDE * action[:3], jnp.full(2, WIDE * (1 - action[3]) / 2))}


def observe(sim: Sim) -> jax.Array:
    gripper, heights = sim.qpos[:3], sim.site_xpos[6:, 2]
    state = jnp.array([sim.qpos[3] + sim.qpos[4], sim.qpos[5]])
    return jnp.concatenate([gripper, (sim.site_xpos - gripper[None]).ravel(), state, heights, sim.extra])


FIELDS = (
    Field("gripper", range(3), "the point between the fingertips, m; z is its height over the table"),
    *(
        Field(name, 3 + 3 * i + np.arange(3), f"the {name}'s position less the gripper's, m")
        for i, name in enumerate(SITES)
    ),
    Field("fingers", 30, "the gap between the fingers, from 0 to 0.09 m; a block is 0.04 m wide"),
    Field("drawer_travel", 31, f"how far the drawer is out, from 0 to {TRAVEL} m"),
    *(Field(f"{c}_block_height", 32 + i, "of the block's centre; 0.02 m on the table") for i, c in enumerate(COLOURS)),
    *(Field(f"{side}_button_lit", 35 + i, "1 once the button has been pressed") for i, side in enumerate(SIDES)),
)


def act(move: jax.Array, grip: Any) -> jax.Array:
    return jnp.append(jnp.clip(move / STRIDE, -1, 1), jnp.where(grip, 1.0, -1.0))


def from_above(offset: jax.Array) -> jax.Array:
    """Rise, travel, and sink down a funnel onto the target."""
    rise = offset[2] + jnp.clip(2.5 * (jnp.linalg.norm(offset[:2]) - 0.01), 0, 0.1)
    return jnp.append(offset[:2] * jnp.clip(1 - rise / 0.05, 0, 1), rise)


def grasp(obs: Any, offset: jax.Array, then: jax.Array) -> jax.Array:
    around = jnp.linalg.norm(offset) < 0.018
    return act(jnp.where(around & (obs.fingers < 0.045), then, from_above(offset)), around)


def pick(colour: str) -> Atomic:
    def height(obs: Any) -> jax.Array:
        return getattr(obs, f"{colour}_block_height")

    def demonstrate(obs: Any) -> tuple[jax.Array, jax.Array]:
        return grasp(obs, getattr(obs, f"{colour}_block"), jnp.array([0, 0, 0.14 - height(obs)])), height(obs) > 0.1

    start = partial(single_stage, f"{colour}_block", (0.0,), None)
    return Atomic(f"pick up the {colour} block", start, demonstrate, lambda obs: height(obs) > 0.08)


def put(colour: str, where: str, place: str) -> Atomic:
    def lies(obs: Any, within: float) -> jax.Array:
        gap = getattr(obs, f"{colour}_block") - getattr(obs, place)
        return (jnp.linalg.norm(gap[:2]) < within) & (gap[2] < 0.03) & (obs.fingers > 0.055)

    def demonstrate(obs: Any) -> tuple[jax.Array, jax.Array]:
        offset = getattr(obs, place) + jnp.array([0, 0, 0.025])
        return act(from_above(offset), jnp.linalg.norm(offset) > 0.018), lies(obs, 0.035)

    start = partial(single_stage, place, (TRAVEL * (place == "drawer"),), list(COLOURS).index(colour))
    return Atomic(f"put the {colour} block {where} the {place}", start, demonstrate, partial(lies, within=0.05))


def slide(instruction: str, goal: float, starts: tuple[float, ...]) -> Atomic:
    def demonstrate(obs: Any) -> tuple[jax.Array, jax.Array]:
        left = goal - obs.drawer_travel
        return grasp(obs, obs.handle, obs.handle.at[1].set(-left)), jnp.abs(left) < 0.018

    start = partial(single_stage, "handle", starts, None)
    return Atomic(instruction, start, demonstrate, lambda obs: jnp.abs(goal - obs.drawer_travel) < 0.025)


def press(side: str) -> Atomic:
    def lit(obs: Any) -> jax.Array:
        return getattr(obs, f"{side}_button_lit") == 1

    def demonstrate(obs: Any) -> tuple[jax.Array, jax.Array]:
        offset = getattr(obs, f"{side}_button")
        return act(jnp.where(lit(obs), offset.at[2].add(0.1), from_above(offset)), True), lit(obs)

    return Atomic(f"press the {side} button", partial(single_stage, f"{side}_button", (0.0,), None), demonstrate, lit)


OPEN, CLOSE, HALFWAY = "open the drawer", "close the drawer", "slide the drawer halfway"
ATOMICS = (
    *map(pick, COLOURS),
    *(put(colour, *place) for colour in COLOURS for place in (("on", "mat"), ("in", "drawer"))),
    slide(OPEN, TRAVEL, (0.0,)),
    slide(CLOSE, 0.0, (TRAVEL,)),
    slide(HALFWAY, TRAVEL / 2, (0.0, TRAVEL)),
    *map(press, SIDES),
)
LEFT, MIDDLE, RIGHT = (f"press the {side} button" for side in SIDES)


def moved(colour: str, place: str) -> tuple[str, str]:
    return f"pick up the {colour} block", f"put the {colour} block {place}"


COMPOSITES = (
    Composite(
        "Pick up the red block, put it on the mat, then press the left button.", (*moved("red", "on the mat"), LEFT)
    ),
    Composite(
        "Press the right button, then pick up the green block and put it on the mat.",
        (RIGHT, *moved("green", "on the mat")),
    ),
    Composite("Open the drawer, press the middle button and close the drawer.", (OPEN, MIDDLE, CLOSE)),
    Composite(
        "Open the drawer, pick up the blue block, put it in the drawer and close the drawer.",
        (OPEN, *moved("blue", "in the drawer"), CLOSE),
    ),
    Composite(
        "Press the left button, open the drawer, pick up the red block and put it in the drawer.",
        (LEFT, OPEN, *moved("red", "in the drawer")),
    ),
    Composite(
        "Pick up the blue block and put it on the mat. Open the drawer, pick up the green block, put it in the drawer, "
        "and slide the drawer halfway.",
        (*moved("blue", "on the mat"), OPEN, *moved("green", "in the drawer"), HALFWAY),
    ),
    Composite(
        "Press the middle button, pick up the blue block and put it on the mat.",
        (MIDDLE, *moved("blue", "on the mat")),
        False,
    ),
    Composite(
        "Pick up the green block, put it on the mat, open the drawer and press the right button.",
        (*moved("green", "on the mat"), OPEN, RIGHT),
        False,
    ),
    Composite(
        "Open the drawer, pick up the red block, put it in the drawer, close the drawer, then press the left button.",
        (OPEN, *moved("red", "in the drawer"), CLOSE, LEFT),
        False,
    ),
)


def benchmark() -> Benchmark:
    return Benchmark(
        scene=(
            "A two-finger gripper moves over a table. A red, a green and a blue block lie in a row. Behind them are a "
            "mat of radius 0.05 m, a shut drawer with a handle, and three buttons that light up when pressed. The "
            "`drawer` field is the middle of the drawer's floor, which is 0.17 m by 0.12 m. The gripper holds one "
            "thing at a time."
        ),
        fields=FIELDS,
        actions=Box(("x", "y", "z", "grip")),
        dynamics=Mujoco(
            mujoco.MjModel.from_xml_string(MODEL),
            substeps=8,
            reset=lambda key: placed(*layout(key)),
            control=control,
            update=lambda before, action, after, key: before.extra | (after.qpos[6:9] > 0.008),
            mjx_options={"iterations": 8, "ls_iterations": 8},
        ),
        observe=observe,
        stage_steps=45,
        families={
            "pick up": "grasp a loose thing and lift it",
            "put": "carry what the gripper holds to a place and let go of it",
            "slide": "open, close or slide a fixture by its handle",
            "press": "push something down",
        },
        atomics=ATOMICS,
        composites=COMPOSITES,
    )
