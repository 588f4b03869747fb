"""Training and scoring of files."""
