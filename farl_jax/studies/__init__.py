"""Grids of runs with a table of their results: comparisons of methods, and experiment protocols."""
