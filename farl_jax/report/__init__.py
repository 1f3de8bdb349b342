"""Tables and plots, from the results that runs have stored."""
