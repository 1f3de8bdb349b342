"""Observation and reward programs: checking their source, tracing them in isolation and applying them to lanes."""
