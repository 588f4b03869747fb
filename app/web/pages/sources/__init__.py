"""The panels of the Sources page."""
