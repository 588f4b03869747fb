"""The workspace's SQLite database and files, with one module per table."""
