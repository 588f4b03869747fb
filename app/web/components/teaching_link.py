"""The link that opens the teaching dialog on an alarm's episode."""

from urllib.parse import urlencode

from plantmap.app.plant.storage.alarms import Alarm

TEACH_PARAMETER = "teach"


def build_teaching_url(alarm: Alarm) -> str:
    """Return the URL of Live with the teaching dialog open on the samples of `alarm`."""
    return f"/live?{urlencode({'unit': alarm.unit_name, TEACH_PARAMETER: alarm.id})}"
