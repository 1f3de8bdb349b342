# The control for FARL: the same ladder and final training, with fresh proposals that see no results.
scheme: halving
