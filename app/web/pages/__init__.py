"""The pages, in the order of the navigation bar. Each module has a PATH, a TITLE and `layout(unit)`."""

from types import ModuleType

from plantmap.app.web.pages.alarms import page as alarms
from plantmap.app.web.pages.data import page as data
from plantmap.app.web.pages.isolation import page as isolation
from plantmap.app.web.pages.live import page as live
from plantmap.app.web.pages.models import page as models
from plantmap.app.web.pages.overview import page as overview
from plantmap.app.web.pages.people import page as people
from plantmap.app.web.pages.sources import page as sources
from plantmap.app.web.pages.trends import page as trends

PAGES: list[ModuleType] = [
    overview,
    live,
    trends,
    isolation,
    alarms,
    data,
    models,
    sources,
    people,
]
