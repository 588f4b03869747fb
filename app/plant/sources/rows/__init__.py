"""Assembles the readings of any live source into the rows that are scored."""
