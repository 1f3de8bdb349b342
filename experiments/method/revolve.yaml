# The published sizes, which a budget's `baselines` scales.
scheme: revolve
candidates: 105
population: 15
islands: 4
capacity: 8
reset_chance: 0.3
