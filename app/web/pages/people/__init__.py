"""The panels of the People page."""
