"""Sample histories and the demo model, made by our own simulators."""
