"""The reduced kernel PLS method."""
