"""Definitions shared by all plant packages."""
