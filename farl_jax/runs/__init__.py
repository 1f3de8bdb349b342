"""What a run stores: the ledger, policies, the champion and result.json."""
