"""Prints progress and tables on a terminal, for the commands and for calls with `verbose=True`."""
