"""Reads and writes what a run stores: the ledger, policies, the champion's folder and result.json."""
