"""`lane_world` with a picture and wordings. The picture has a row for the flag, the post and the bell."""

import dataclasses

import jax
import jax.numpy as jnp
import lane_world


def render(obs):
    behind = jnp.where(obs.behind == 1, -1, 1)
    return jax.nn.one_hot(jnp.stack([obs.flag, behind * obs.post, obs.bell, obs.bell]).astype(int) + 4, 8)[..., None]


def benchmark():
    lane = lane_world.benchmark()
    atomics = tuple(
        dataclasses.replace(a, wordings=(f"please {a.instruction}",), held_out_wordings=(f"kindly {a.instruction}",))
        for a in lane.atomics
    )
    fields = (*lane.fields, lane_world.Field("behind", 3, "1 while the post is behind"))
    return dataclasses.replace(lane, fields=fields, atomics=atomics, render=render, proprioception=("bell", "behind"))
