"""The history of each tag against its expected value, at any resolution."""
