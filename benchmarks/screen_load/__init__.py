"""The parts of benchmarks.screens."""
