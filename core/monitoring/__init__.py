"""The current baseline, and the process deviations that are confirmed against it."""
