"""A script: from a folder's model.mjb and poses.npz to its film.webp. It imports nothing of this package."""

import sys
from pathlib import Path

import mujoco
import numpy as np
from PIL import Image

WIDTH, HEIGHT = 480, 320
_SLOW = [int(mujoco.mjtRndFlag.mjRND_SHADOW), int(mujoco.mjtRndFlag.mjRND_REFLECTION)]  # without a GPU


def render(folder: Path) -> None:
    model, poses = mujoco.MjModel.from_binary_path(str(folder / "model.mjb")), dict(np.load(folder / "poses.npz"))
    model.vis.global_.offwidth, model.vis.global_.offheight = WIDTH, HEIGHT
    model.vis.quality.offsamples = 0
    if not model.nlight:
        model.vis.headlight.ambient[:], model.vis.headlight.diffuse[:] = 0.6, 0.9
    data, camera, frames = mujoco.MjData(model), mujoco.MjvCamera(), list[Image.Image]()
    moving = model.body_weldid[model.geom_bodyid] > 0
    with mujoco.Renderer(model, HEIGHT, WIDTH) as renderer:
        for data.qpos[:], data.mocap_pos[:] in zip(poses["qpos"], poses["mocap_pos"], strict=True):
            mujoco.mj_forward(model, data)
            centre = data.geom_xpos[moving].mean(axis=0)
            if not frames:  # the camera follows what can move, from as far as that is large
                reach = np.linalg.norm(data.geom_xpos[moving] - centre, axis=1) + model.geom_rbound[moving]
                camera.distance, camera.azimuth, camera.elevation = 3 * reach.max(), 110, -25
                camera.lookat[:] = centre
            camera.lookat += 0.5 * (centre - camera.lookat)
            renderer.update_scene(data, camera)
            renderer.scene.flags[_SLOW] = 0
            frames.append(Image.fromarray(renderer.render()))
    lasts = round(1000 * float(poses["seconds"]))
    frames[0].save(folder / "film.webp", save_all=True, append_images=frames[1:], quality=40, duration=lasts, loop=0)


if __name__ == "__main__":
    render(Path(sys.argv[1]))
