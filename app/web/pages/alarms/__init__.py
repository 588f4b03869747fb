"""The panels of the Alarms page.

They share `alarm-scope`: all units, or the selected one. The chosen alarm is a query parameter, so choosing another
renders the page again, and a form belongs to one alarm for as long as it exists.
"""
