"""The functions that users call: `search`, `train`, `evolve` and the population trainer."""
