"""Automated RL design in JAX."""
