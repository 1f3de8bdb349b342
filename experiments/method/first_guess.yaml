# The control that does not search: the first design that is proposed gets the final training.
scheme: first_guess
