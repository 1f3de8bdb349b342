"""The reference design for `survey_rover`: see the site from the rover, and approach it."""

from typing import Any

import jax
import jax.numpy as jnp


def observe(obs: Any) -> jax.Array:
    east, north = obs.site_easting - obs.easting, obs.site_northing - obs.northing
    bearing = jnp.arctan2(east, north) - jnp.deg2rad(obs.compass)
    return jnp.array([jnp.hypot(east, north), jnp.sin(bearing), jnp.cos(bearing)])


def reward(step: Any) -> dict[str, Any]:
    before, after = observe(step.obs)[0], observe(step.next_obs)[0]
    return {"approach": before - after, "arrived": 5.0 * (after < 1.5)}
