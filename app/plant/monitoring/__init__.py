"""Scoring and explanation of stored samples."""
