"""Measurements of speed, compile time and memory, which the `bench` command runs."""
