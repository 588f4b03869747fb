"""Decodes the messages that are sent over HTTP and MQTT into readings."""
