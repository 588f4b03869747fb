"""The access roles, and the roles that each one includes."""

from typing import Literal

Role = Literal["viewer", "operator", "engineer", "sender"]

# The actors that are recorded when no user made a change. No user may have these names.
SYSTEM_ACTOR, LOCAL_ACTOR = "Plantmap", "local user"

INCLUDES: dict[str, set[str]] = {
    "viewer": {"viewer"},
    "operator": {"viewer", "operator"},
    "engineer": {"viewer", "operator", "engineer", "sender"},
    "sender": {"sender"},
}
USER_ROLES = {
    "viewer": "looks at every unit",
    "operator": "also acknowledges, shelves, comments and proposes labels",
    "engineer": "also trains, activates, and changes sources, rules and people",
}
TOKEN_ROLES = {
    "sender": "pushes samples, and nothing else",
    "viewer": "reads scores, alarms and metrics",
    "operator": "also acknowledges alarms",
    "engineer": "may use the whole HTTP API",
}
