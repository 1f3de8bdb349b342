# The published sizes, which a budget's `baselines` scales.
scheme: r2e
candidates: 80
population: 16
elites: 5
schedule: dynamic
