"""Training, teaching, backtesting and activation of model versions."""
