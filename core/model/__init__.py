"""The trained model: scoring, streams and persistence."""
