"""Errors, array types, concurrency, atomic writes and serialization."""
