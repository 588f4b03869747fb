"""Keeps a form that was opened earlier from overwriting another user's changes."""

from collections.abc import Mapping
from typing import Any

from plantmap.core.common.errors import InputError


def merge_form_values(
    loaded: Mapping[str, Any], submitted: Mapping[str, Any], current: Mapping[str, Any]
) -> dict[str, Any]:
    """Return `current`, the stored values, with the fields in which `submitted` differs from `loaded`.

    `loaded` holds the values with which the form was filled, from a Store, so all values must survive JSON. Raise an
    InputError if a changed field has meanwhile been given another value. Call it in the transaction that saves.
    """
    changes = {name: value for name, value in submitted.items() if value != loaded.get(name)}
    if conflicts := [name for name, value in changes.items() if current.get(name) not in (loaded.get(name), value)]:
        raise InputError(
            f"Another user changed {', '.join(conflicts).replace('_', ' ')} after this form was opened. "
            "Nothing was saved. Reload the page to see the current values."
        )
    return {**current, **changes}
