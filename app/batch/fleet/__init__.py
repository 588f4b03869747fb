"""Retraining and backtesting many units at once."""
