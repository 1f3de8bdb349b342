# Ablation A2: the proposer sees what sensing found and final scores, but no curves, trajectories or findings.
rich_evidence: false
