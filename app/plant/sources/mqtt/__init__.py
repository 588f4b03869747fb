"""Reading from an MQTT broker."""
