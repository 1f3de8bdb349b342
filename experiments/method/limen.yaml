# The 30 candidates of FARL's comparison. Their batches of 6 and the short run's share are ours.
scheme: limen
candidates: 30
population: 6
islands: 3
bins: 5
elites: 50
migration: 20
short_share: 0.25
threshold: 0.01
seeds: 3
