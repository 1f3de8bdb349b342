# The published sizes, which a budget's `baselines` scales.
scheme: rf_agent
candidates: 80
first: 6
population: 8
depth: 16
