"""Delivers alarms and Plantmap's own failures to the webhook and to the notification routes."""
