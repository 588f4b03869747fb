"""The tag table of an upload: descriptions, engineering units, and how training treats each tag."""

import csv
import math
from pathlib import Path
from typing import Any

import pandas as pd

from plantmap.app.plant.storage.uploads import Upload
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.common.errors import InputError
from plantmap.core.io.export import escape_formula
from plantmap.core.io.parsing import vocabulary
from plantmap.core.io.parsing.lines import open_text

MAX_BYTES = 10 * 2**20
_HEADINGS = {"tag": vocabulary.TAG_NAMES, "descriptions": vocabulary.DESCRIPTIONS, "units": vocabulary.UNIT_HEADINGS}


def get_tag_table(upload: Upload) -> pd.DataFrame:
    """Return one row per tag of `upload`, in file order."""
    tags = pd.DataFrame(upload.load_stored_history().metadata.tag_table)
    for column in ("description", "unit"):
        overrides = upload.setup.get(f"{column}s", {})
        tags[column] = [overrides.get(tag, text) for tag, text in zip(tags["tag"], tags[column], strict=True)]
    tags["used"] = ~tags["tag"].isin(upload.setup.get("ignore", ()))
    tags["input"] = [upload.setup.get("inputs", {}).get(tag, False) for tag in tags["tag"]]
    tags["min_deviation"] = [upload.setup.get("min_deviations", {}).get(tag) or math.nan for tag in tags["tag"]]
    tags["flags"] = [_format_flags(tag) for tag in tags.to_dict("records")]
    return tags.drop(columns=["frozen", "constant", "duplicate_of"])


def update_tag(workspace: Workspace, upload: Upload, tag: str, column: str, value: Any) -> None:
    """Set the `column` of `get_tag_table` for `tag` of `upload` to `value`, which may be the text of a cell."""
    text = "" if value is None else str(value).strip()
    with workspace.database.transaction():
        setup = workspace.uploads.get(upload.id).setup
        changes: dict[str, Any]
        match column:
            case _ if tag not in upload.read_history().tags:
                raise InputError(f"{upload.name} has no tag {tag!r}.")
            case "used" if not value and tag == setup.get("shutdown", {}).get("tag"):
                raise InputError(f"The shutdown rule needs {tag}.")
            case "used":
                changes = {"ignore": sorted(set(setup.get("ignore", ())) - {tag} | (set() if value else {tag}))}
            case "input":
                changes = {"inputs": {tag: bool(value)}}
            case "min_deviation":
                if not 0 <= (number := float(pd.to_numeric(text or "0", errors="coerce"))) < math.inf:
                    raise InputError(f"The minimum deviation of {tag} must be a number such as 0.5, got {text!r}.")
                changes = {"min_deviations": {tag: number}}
            case "description" | "unit":
                changes = {f"{column}s": {tag: text}}
            case _:
                raise InputError(f"The column {column!r} cannot be edited.")
        workspace.uploads.update_setup(upload, **changes)


def _format_flags(tag: dict[str, Any]) -> str:
    flags = {
        "no values": tag["missing"] == 1,
        "frozen at times": tag["frozen"],
        "constant": tag["constant"],
        f"same as {tag['duplicate_of']}": tag["duplicate_of"],
    }
    return ", ".join(flag for flag, applies in flags.items() if applies)


def import_tag_metadata(workspace: Workspace, upload: Upload, file: Path) -> int:
    """Import descriptions and units from the CSV `file`. Return how many tags of `upload` it matches."""
    format_hint = "Give a CSV file whose first row names the columns: tag, and description or unit."
    try:
        with open_text(file) as text:
            table = pd.read_csv(text, keep_default_na=False, sep=None, engine="python", dtype=str, index_col=False)
    except ValueError, csv.Error:
        raise InputError(format_hint) from None
    columns = {
        field: table[heading].fillna("").str.strip()
        for field, synonyms in _HEADINGS.items()
        for heading in reversed(table.columns)
        if vocabulary.normalize_name(heading) in synonyms
    }
    if "tag" not in columns or len(columns) < 2:
        raise InputError(format_hint)
    tags_by_spelling = {
        spelling.casefold(): tag for tag in upload.read_history().tags for spelling in (tag, escape_formula(tag))
    }
    tags = [tags_by_spelling.get(name.casefold()) for name in columns.pop("tag")]
    if not any(tags):
        raise InputError(f"None of the tags in that file is in {upload.name}.")
    metadata = {
        field: {tag: text for tag, text in zip(tags, texts, strict=True) if tag and text}
        for field, texts in columns.items()
    }
    workspace.uploads.update_setup(upload, **metadata)
    return len(set(tags) - {None})
