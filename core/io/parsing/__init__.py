"""Converts text and sheets to a `Table` of typed cells, without interpreting any column."""
