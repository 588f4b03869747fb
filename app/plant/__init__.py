"""Sources, the scoring loop, the store and training jobs."""
