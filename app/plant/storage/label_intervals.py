"""The labels that users have given to row ranges of an upload, in order of creation."""

import json
from dataclasses import dataclass

from plantmap.app.plant.storage.database import Table
from plantmap.app.plant.storage.training_entries import LabelRecord
from plantmap.app.plant.storage.uploads import Upload
from plantmap.core.exploration.labelling import LabelInterval, Labelling, label_rows
from plantmap.core.settings import ShutdownRule


@dataclass(frozen=True)
class StoredLabelInterval:
    id: int
    interval: LabelInterval
    author: str
    accepted: bool  # an operator's label needs an engineer's acceptance


def _get_row_order_key(upload: Upload) -> str:
    """Intervals hold row indices, so they are valid only for the read options that ordered the rows."""
    return json.dumps({option: value for option, value in upload.options.items() if option != "label"}, sort_keys=True)


class LabelIntervalTable(Table):
    def add(self, upload: Upload, interval: LabelInterval, author: str, *, accepted: bool) -> bool:
        """Store `interval`, or return False if it repeats the newest one of `upload`, as after a double click."""
        insert = "INSERT INTO label_intervals (upload, row_order, mark, author, accepted) VALUES (?, ?, ?, ?, ?)"
        record = LabelRecord.from_interval(interval).model_dump_json()
        with self.database.transaction():
            if any((each.interval, each.author) == (interval, author) for each in self.list_for_upload(upload)[-1:]):
                return False
            self.database.write(insert, upload.id, _get_row_order_key(upload), record, author, accepted)
        return True

    def list_for_upload(self, upload: Upload) -> list[StoredLabelInterval]:
        query = "SELECT * FROM label_intervals WHERE upload = ? AND row_order = ? ORDER BY id"
        return [
            StoredLabelInterval(
                row["id"],
                LabelRecord.model_validate_json(row["mark"]).to_interval(),
                row["author"],
                bool(row["accepted"]),
            )
            for row in self.database.fetch_all(query, upload.id, _get_row_order_key(upload))
        ]

    def list_accepted(self, upload: Upload) -> list[LabelInterval]:
        return [stored.interval for stored in self.list_for_upload(upload) if stored.accepted]

    def compute_labelling(self, upload: Upload) -> Labelling:
        """Classify each row of `upload` from the file's labels, the accepted intervals and the shutdown rule."""
        rule = ShutdownRule(**upload.setup["shutdown"]) if "shutdown" in upload.setup else None
        return label_rows(upload.read_history(), self.list_accepted(upload), upload.setup.get("healthy", ()), rule)

    def accept(self, stored: StoredLabelInterval) -> None:
        self.database.write("UPDATE label_intervals SET accepted = 1 WHERE id = ?", stored.id)

    def remove(self, stored: StoredLabelInterval) -> None:
        self.database.write("DELETE FROM label_intervals WHERE id = ?", stored.id)
