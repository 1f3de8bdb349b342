# The whole method.
solver_search: true
rich_evidence: true
diversity: true
