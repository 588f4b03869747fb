"""The panels of the Live page, each with its layout and callbacks.

They share two stores. `viewed-time` is the timestamp that the timeline selects, or None for the present. `selection` is
the clicked point: {"time": ...}, {"example": ..., "version": ...} or None.
"""
