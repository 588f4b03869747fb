"""The running plant: its threads and the status of its units."""
