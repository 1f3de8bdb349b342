"""The FARL method. `method` has the paper's Algorithm 1, and the other modules have the rules of Appendices B to D.

Section numbers such as (C.1) are the FARL paper's. docs/farl.md maps the paper to the code.
"""
