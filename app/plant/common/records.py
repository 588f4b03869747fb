"""The base class of the JSON documents that a workspace stores."""

from pydantic import BaseModel, ConfigDict

# A field's stored key is its alias, or else its name. To rename a field, give it the stored key as its alias.
# Unknown keys are forbidden, so a rename without an alias fails instead of silently dropping data.
RECORD_CONFIG = ConfigDict(extra="forbid", validate_by_name=True, serialize_by_alias=True, ser_json_inf_nan="constants")


class Record(BaseModel):
    """An immutable, validated JSON document."""

    model_config = RECORD_CONFIG | ConfigDict(frozen=True)
