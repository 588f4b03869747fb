"""Raises alarms from stored scores, and records operators' responses."""
