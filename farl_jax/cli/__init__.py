"""Commands, their keys and the progress display."""
