# Ablation A3: no coverage, protected retention or revival. The top third by score goes on.
diversity: false
