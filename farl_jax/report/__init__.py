"""Builds HTML reports, tables, plots and films from what runs have stored."""
