"""The design that the FARL paper selects for Hand with access available (Table A33).

The reward is the paper's formula. The observation is a reconstruction: the paper gives only its width, 111.
Its solver is SAC, 384 x 384 x 256, learning rate 1.2391e-4, gamma 0.987258, tau 0.009802, target entropy -30 and
warmup 1,000,000, for 5,000,000 steps.
"""

from typing import Any

import jax.numpy as jnp


def observe(obs: Any) -> Any:
    # GUESS: all 27 derived features.
    offsets = jnp.stack([obs.palm_from_ball, obs.palm_from_target, obs.ball_from_target])
    lengths = jnp.linalg.norm(offsets, axis=1)
    to_ball, _, to_go = lengths
    lifted, ball_velocity = obs.ball[2] > 0.04, obs.ball_velocities[:3]
    speeds = [jnp.linalg.norm(v) for v in (ball_velocity, obs.arm_velocities, obs.finger_velocities)]
    heights = [obs.ball[2] - 0.035, obs.fingers[2:].mean()]
    flags = [lifted, to_ball < 0.1, to_ball < 0.12, to_go < 0.15, to_go < 0.1, lifted & (to_ball < 0.12)]
    closing = -jnp.dot(ball_velocity, obs.ball_from_target) / (to_go + 1e-6)
    directions, level = offsets / (lengths[:, None] + 1e-6), jnp.linalg.norm(offsets[:, :2], axis=1)
    return jnp.concatenate(
        [obs.vector, lengths, level, directions.ravel(), jnp.stack([*speeds, *heights, *flags, closing])]
    )


def reward(step: Any) -> dict[str, Any]:
    now = step.next_obs
    to_ball, to_go = jnp.linalg.norm(now.palm_from_ball), jnp.linalg.norm(now.ball_from_target)
    lifted = now.ball[2] > 0.04
    return {
        "native": 0.5 * step.native_reward,
        "control": 3.0 * (lifted & (to_ball < 0.1)),
        "transport": 2.0 * lifted * jnp.maximum(0.15 - to_go, 0),
        "slip": -2.5 * lifted * jnp.maximum(to_ball - 0.12, 0),
    }
