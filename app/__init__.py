"""The command line, the running plant and the dashboard."""
