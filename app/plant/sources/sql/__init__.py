"""Reads from a SQL table or view. SQLAlchemy is slow to import, so functions import it when they need it."""
