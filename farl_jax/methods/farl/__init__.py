"""FARL."""
