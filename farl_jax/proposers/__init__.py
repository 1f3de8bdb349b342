"""Proposers write designs. Each answers the one `Request` type."""
