"""Interprets a `Table`: the role of each column, the layout, and the order of the rows."""
