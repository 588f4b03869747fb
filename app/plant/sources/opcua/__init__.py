"""Reads from an OPC UA server. asyncua is slow to import, so functions import it when they need it."""
