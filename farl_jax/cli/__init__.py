"""The command line: parsing, help, signals, clusters and sweeps."""
