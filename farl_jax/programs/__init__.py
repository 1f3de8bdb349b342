"""Programs: check their source, trace them in isolation, apply them to lanes."""
