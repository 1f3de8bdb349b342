"""The raw observation, unchanged."""


def observe(obs):
    return obs.vector
