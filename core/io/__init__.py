"""Reads history files and frames into `History` objects, and exports CSV."""
