"""The Isolation page."""
