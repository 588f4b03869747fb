"""Train once with default settings, then monitor months of history with no human action."""
