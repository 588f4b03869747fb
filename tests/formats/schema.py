"""`python -m tests.formats.schema` rewrites schema.json, the pinned kinds and keys of the stored classes.

Run it only for an intended format change. A change to a released format also needs a migration.
"""

import json
from pathlib import Path

import plantmap.core.model.loading  # noqa: F401  (registers every stored kind)
from plantmap.core.common.serialization import Serializable, get_stored_fields
from plantmap.core.monitoring import records

SCHEMA_PATH = Path(__file__).with_suffix(".json")
STORED_RECORDS = ("SIGNAL_PARAMETERS", "UNIT_PARAMETERS", "SIGNAL_STATE", "UNIT_STATE", "SLOT_STATE")


def describe_schema():
    classes = sorted(Serializable.classes_by_kind.items())
    keys = {kind: " ".join(sorted(field.key for field in get_stored_fields(cls))) for kind, cls in classes}
    return keys | {name: " ".join(getattr(records, name).names) for name in STORED_RECORDS}


if __name__ == "__main__":
    SCHEMA_PATH.write_text(json.dumps(describe_schema(), indent=2) + "\n")
