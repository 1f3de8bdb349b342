# The published sizes, which a budget's `baselines` scales.
scheme: eureka
candidates: 80
population: 16
