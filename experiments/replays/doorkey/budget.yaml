# The waves that these replies answer. A reply is found by its wave and its place among that wave's requests.
steps: 2768000
probe_episodes: 256
held_out_episodes: 25
sensing: {steps: 10000, chunks: 5, episodes: 16}
rungs:
  - {steps: 2000, promoted: 0, proposed: 16, seeds: 1, episodes: 3, validity: true}
  - {steps: 16000, promoted: 16, proposed: 0, seeds: 1, episodes: 3}
  - {steps: 40000, promoted: 4, proposed: 3, tests: 3, seeds: 2, episodes: 8}
  - {steps: 280000, promoted: 2, proposed: 0, tests: 1, seeds: 2, episodes: 10}
