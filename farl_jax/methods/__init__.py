"""Methods decide what to propose and what to train next; the host loop carries it out."""
