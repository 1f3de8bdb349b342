"""A script that renders the model.mjb and poses.npz in a folder to film.webp.

`film.py` runs it in a subprocess. It imports nothing from this package.
"""

import sys
from pathlib import Path

import mujoco
import numpy as np
from PIL import Image

WIDTH, HEIGHT = 480, 320
# These effects are turned off, because they are slow without a GPU.
_SLOW_EFFECTS = [int(mujoco.mjtRndFlag.mjRND_SHADOW), int(mujoco.mjtRndFlag.mjRND_REFLECTION)]


def render(folder: Path) -> None:
    """Draw a frame for each pose, with a camera that follows the movable bodies, and save the animation."""
    model, poses = mujoco.MjModel.from_binary_path(str(folder / "model.mjb")), dict(np.load(folder / "poses.npz"))
    model.vis.global_.offwidth, model.vis.global_.offheight = WIDTH, HEIGHT
    model.vis.quality.offsamples = 0
    if not model.nlight:
        model.vis.headlight.ambient[:], model.vis.headlight.diffuse[:] = 0.6, 0.9
    data, camera, frames = mujoco.MjData(model), mujoco.MjvCamera(), list[Image.Image]()
    movable_geoms = model.body_weldid[model.geom_bodyid] > 0
    with mujoco.Renderer(model, HEIGHT, WIDTH) as renderer:
        for data.qpos[:], data.mocap_pos[:] in zip(poses["qpos"], poses["mocap_pos"], strict=True):
            mujoco.mj_forward(model, data)
            centre = data.geom_xpos[movable_geoms].mean(axis=0)
            if not frames:  # The first frame sets the camera's distance in proportion to the movable bodies' size.
                reach = (
                    np.linalg.norm(data.geom_xpos[movable_geoms] - centre, axis=1) + model.geom_rbound[movable_geoms]
                )
                camera.distance, camera.azimuth, camera.elevation = 3 * reach.max(), 110, -25
                camera.lookat[:] = centre
            camera.lookat += 0.5 * (centre - camera.lookat)
            renderer.update_scene(data, camera)
            renderer.scene.flags[_SLOW_EFFECTS] = 0
            frames.append(Image.fromarray(renderer.render()))
    frame_ms = round(1000 * float(poses["seconds"]))
    frames[0].save(folder / "film.webp", save_all=True, append_images=frames[1:], quality=40, duration=frame_ms, loop=0)


if __name__ == "__main__":
    log = mujoco.MjLogConfig.get()
    log.logto_file = False  # Otherwise a warning leaves a MUJOCO_LOG.TXT in the user's working folder.
    log.set()
    render(Path(sys.argv[1]))
