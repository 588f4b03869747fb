"""Metrics, backtests and reports of a trained model."""
