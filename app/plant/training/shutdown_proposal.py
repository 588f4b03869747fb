"""The shutdown rule that is proposed for an upload."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from plantmap.app.plant.storage.histories import open_stored_history
from plantmap.app.plant.storage.uploads import Upload
from plantmap.core.exploration.shutdown import propose_history_rule


def propose_upload_rule(upload: Upload) -> tuple[dict[str, Any], float] | None:
    """Return a `shutdown` setting that marks the stops in the parsed `upload`, and the fraction that it marks."""
    return _propose_rule(upload.directory, tuple(upload.setup.get("ignore", ())))


@lru_cache(maxsize=64)
def _propose_rule(directory: Path, ignored_tags: tuple[str, ...]) -> tuple[dict[str, Any], float] | None:
    proposal = propose_history_rule(open_stored_history(directory).history, ignored_tags)
    return proposal and (to_jsonable_python(proposal[0]), proposal[1])
