"""Reads from a growing file or a drop directory."""
