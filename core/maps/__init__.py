"""Registry of map classes by the value of the `map` setting. Every model contains one of each."""

from plantmap.core.maps.base import Map
from plantmap.core.maps.som import SelfOrganisingMap
from plantmap.core.maps.sumap.map import Sumap

MAPS: dict[str, type[Map]] = {
    "sumap": Sumap,
    "som": SelfOrganisingMap,
}
