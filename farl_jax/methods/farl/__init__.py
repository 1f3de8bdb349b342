"""FARL: Algorithm 1 in `method`, and the rules of Appendices B to D, one subject a module."""
