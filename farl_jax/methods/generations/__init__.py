"""What the baselines share: generations of programs under one fixed learner, and a confirmation of the winner."""
