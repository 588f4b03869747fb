"""Pure functions that build figures as plain dicts and lists, which are fast to build and which Plotly can extend."""
