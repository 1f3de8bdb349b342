"""Designs, lanes, and the results of training a lane, as plain records."""
