"""Callback registration, background jobs and the HTTP server."""
