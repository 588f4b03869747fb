"""The source whose samples another program sends to the HTTP API."""

from collections.abc import Callable
from threading import Lock
from typing import Any

from cachetools import LRUCache, cached

from plantmap.app.plant.sources.base import Feed
from plantmap.app.plant.sources.config import SourceConfig
from plantmap.app.plant.sources.connection import Connection
from plantmap.app.plant.sources.group_commit import commit_in_group
from plantmap.app.plant.sources.live import ConnectionTestResult, LiveSource
from plantmap.app.plant.sources.messages.bindings import NameBindings, resolve_local_times
from plantmap.app.plant.sources.messages.json_formats import JsonDecoder, parse_json
from plantmap.app.plant.sources.rows.ingestion import ReadingBatch, Receipt, ingest_batch
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.common.errors import InputError
from plantmap.core.common.formatting import format_list
from plantmap.core.model.model import Model

MAX_UNKNOWN_TAGS = 20
_MAX_SHARED_BYTES = 2**15  # of a request whose bindings are cached


class PushSource(LiveSource):
    title = "HTTP"
    is_passive = True

    def run(self, feed: Feed) -> None:
        feed.close_due_rows()

    def test_connection(self, connection: Connection, model: Model) -> ConnectionTestResult:
        return ConnectionTestResult("There is nothing to connect to: another program sends the samples to Plantmap.")


def ingest_request(
    workspace: Workspace,
    unit: Unit,
    get_unit: Callable[[], Unit],
    body: bytes,
    on_commit: Callable[[Receipt], None] = lambda _: None,
) -> dict[str, Any]:
    """Store the JSON `body` for `unit` whole or not at all, and return the receipt.

    `get_unit` is called inside the transaction, and raises if the unit no longer takes samples.
    """
    config, tags = SourceConfig.model_validate(unit.config), workspace.versions.load_model(unit).tags
    chosen = tuple(config.tags.items())
    decoder = JsonDecoder(config.quality_codes, _get_shared_bindings(tags, chosen, frozenset()))
    samples = decoder.decode_request(parse_json(body))
    if len(body) <= _MAX_SHARED_BYTES:
        names = frozenset((sample.prefix, sample.separator, *sample.values) for sample in samples)
        bindings = _get_shared_bindings(tags, chosen, names)
    else:
        bindings = NameBindings(tags, config.tags)
    resolve_local_times(workspace, unit, samples, bindings)
    readings, sample_indices = bindings.convert_samples(samples)
    if problem := decoder.quality.question or bindings.describe_conflicts():
        raise InputError(problem)
    unknown_tags = [key[:100] for key in bindings.list_unbound_keys(samples)[:MAX_UNKNOWN_TAGS]]
    if unknown_tags and not len(readings):
        raise InputError(f"The model of {unit.name} has none of these tags: {format_list(unknown_tags)}.")
    batch = ReadingBatch(tags, readings, on_change=False)
    receipt = commit_in_group(workspace.database, lambda: ingest_batch(workspace, get_unit(), batch))
    on_commit(receipt)
    counts = receipt.count_samples(sample_indices, len(samples))
    return {**counts, "rows": receipt.row_count, "unknown_tags": unknown_tags}


@cached(LRUCache(250_000, getsizeof=lambda bindings: 50 + len(bindings.tags)), lock=Lock())  # about 50 MB
def _get_shared_bindings(tags: tuple[str, ...], chosen: tuple[tuple[str, str], ...], _names: object) -> NameBindings:
    """Return the bindings of all requests with exactly `_names`, for which binding gives the same result."""
    return NameBindings(tags, dict(chosen))
